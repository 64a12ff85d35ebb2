//! What a pool tells the cluster: tasks for its containers, and how many more containers it wants.

use super::{Nodes, Phase, Pool, Slot};
use crate::api::{Command, Container, Order};
use crate::{Cluster, Result};

/// The most containers that a pool asks for beyond those that it has been granted.
const ASK_AHEAD: u64 = 1024;
/// Each container gets a copy of the template. Orders are sent once their copies take up this much.
const TEMPLATE_BYTES: usize = 4 << 20;

#[derive(Default)]
struct Orders {
    commands: Vec<Order>,
    template_bytes: usize,
    released: Vec<Container>,
}

impl Orders {
    fn add(&mut self, container: Container, command: Command) {
        self.commands.push(Order { container, command });
    }

    fn send(&mut self, cluster: &dyn Cluster) -> Result<()> {
        self.template_bytes = 0;
        let commands = std::mem::take(&mut self.commands);
        if commands.is_empty() { Ok(()) } else { cluster.send(&commands) }
    }

    fn take_back(&mut self, container: Container, slot: &mut Slot, tasks: usize) {
        slot.taking_back += 1;
        slot.asked = true;
        self.add(container, Command::TakeBack(tasks as u64));
    }

    /// Lets a container end once it has run what it holds.
    fn retire(&mut self, container: Container, slot: &mut Slot) {
        match slot.phase {
            Phase::Granted => self.released.push(container),
            Phase::Open => self.add(container, Command::Close),
            Phase::Closed => {}
        }
        slot.phase = Phase::Closed;
    }
}

impl Slot {
    fn unstarted(&self) -> usize {
        if self.asked && self.taking_back == 0 { 0 } else { self.queue.len().saturating_sub(1) }
    }

    fn is_idle(&self) -> bool {
        self.phase != Phase::Closed && self.queue.is_empty()
    }
}

impl Pool {
    pub fn dispatch(&mut self, cluster: &dyn Cluster, nodes: &Nodes) -> Result<()> {
        if self.halted {
            return self.give_up(cluster);
        }
        let mut orders = Orders::default();
        self.vacate(&mut orders, nodes);
        self.deal(cluster, &mut orders)?;
        let unplaced = self.rebalance(&mut orders);
        self.ask(cluster, unplaced as u64)?;
        orders.send(cluster)?;
        if !orders.released.is_empty() {
            cluster.release(&orders.released)?;
        }
        Ok(())
    }

    fn give_up(&mut self, cluster: &dyn Cluster) -> Result<()> {
        let Some(request) = self.request.take() else { return Ok(()) };
        cluster.cancel(request)?;
        cluster.release(&self.slots.keys().copied().collect::<Vec<_>>())
    }

    /// Leaves, at the next task boundary, the containers that are noticed or on avoided nodes.
    fn vacate(&mut self, orders: &mut Orders, nodes: &Nodes) {
        for (&container, slot) in &mut self.slots {
            if slot.phase != Phase::Closed && (slot.noticed || nodes.avoids(&slot.node)) {
                if slot.unstarted() > 0 {
                    orders.take_back(container, slot, slot.queue.len());
                }
                orders.retire(container, slot);
            }
        }
    }

    /// Shares the waiting tasks among the containers that are running low, idle ones first.
    fn deal(&mut self, cluster: &dyn Cluster, orders: &mut Orders) -> Result<()> {
        let depth = if self.plan.reuse { self.pace.depth() } else { 1 };
        let is_low = |slot: &Slot| slot.phase != Phase::Closed && slot.queue.len() <= depth / 2;
        let low = self.slots.iter_mut().filter(|(_, slot)| is_low(slot));
        let (mut low, busy): (Vec<_>, Vec<_>) = low.partition(|(_, slot)| slot.queue.is_empty());
        low.extend(busy);

        for (sharers, (&container, slot)) in (1..=low.len()).rev().zip(low) {
            let count = self.waiting.len().div_ceil(sharers).min(depth - slot.queue.len());
            if count == 0 {
                break;
            }
            if slot.phase == Phase::Granted {
                orders.add(container, Command::Start(self.plan.template.clone()));
                orders.template_bytes += self.plan.template.weight();
                slot.phase = Phase::Open;
            }
            let tasks = self.waiting.range(..count).map(|pending| pending.task.clone());
            orders.add(container, Command::Run(tasks.collect()));
            slot.queue.extend(self.waiting.drain(..count));
            slot.asked = false;
            if !self.plan.reuse {
                orders.retire(container, slot);
            }
            if orders.template_bytes >= TEMPLATE_BYTES {
                orders.send(cluster)?;
            }
        }
        Ok(())
    }

    /// Takes unstarted tasks back for the idle containers, and retires those that there is no work
    /// for. Returns how many tasks could use a container more.
    fn rebalance(&mut self, orders: &mut Orders) -> usize {
        let unstarted = self.slots.values().map(Slot::unstarted).sum::<usize>();
        let mut kept = 0;
        for (&container, slot) in self.slots.iter_mut().filter(|(_, slot)| slot.is_idle()) {
            if kept < unstarted {
                kept += 1;
            } else {
                orders.retire(container, slot);
            }
        }
        let promised = self.slots.values().filter(|slot| slot.taking_back > 0).count();
        let can_give = |slot: &Slot| slot.taking_back == 0 && slot.unstarted() > 0;
        for _ in promised..kept {
            let donors = self.slots.iter_mut().filter(|(_, slot)| can_give(slot));
            let Some((&donor, slot)) = donors.max_by_key(|(_, slot)| slot.queue.len()) else {
                break;
            };
            orders.take_back(donor, slot, slot.queue.len() / 2);
        }
        self.waiting.len() + unstarted - kept
    }

    /// Lowers the request at once, and raises it in strides.
    fn ask(&mut self, cluster: &dyn Cluster, unplaced: u64) -> Result<()> {
        let in_use = |slot: &&Slot| slot.phase != Phase::Closed || !slot.queue.is_empty();
        let held = self.slots.values().filter(in_use).count() as u64;
        let allowed = self.plan.max_running.unwrap_or(u64::MAX).max(1).saturating_sub(held);
        let (useful, asked) = (unplaced.min(allowed).min(ASK_AHEAD), self.wanted - self.granted);
        if asked <= useful && 2 * asked >= useful {
            return Ok(());
        }
        self.wanted = self.granted + useful;
        match self.request {
            Some(request) => cluster.want(request, self.wanted)?,
            None => self.request = Some(cluster.ask(&self.plan.need, self.wanted)?),
        }
        Ok(())
    }
}
