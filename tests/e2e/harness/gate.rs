//! A server at which tasks wait, so that a test knows how many have started and says when they end.

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{io::ErrorKind, thread};

use super::{Creel, Workstation, eventually, wait_until};

pub struct Gate {
    pub address: SocketAddr,
    line: Arc<Mutex<Line>>,
}

#[derive(Default)]
struct Line {
    arrivals: usize,
    /// How many more may go through.
    passes: usize,
    waiting: VecDeque<TcpStream>,
}

impl Line {
    fn advance(&mut self) {
        let is_alive = |task: &TcpStream| {
            task.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        };
        self.waiting.retain(is_alive);
        let through = self.passes.min(self.waiting.len());
        self.passes -= through;
        self.waiting.drain(..through);
    }
}

impl Gate {
    pub fn closed() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let gate = Self { address: listener.local_addr().unwrap(), line: Arc::default() };
        let line = gate.line.clone();
        thread::spawn(move || {
            for task in listener.incoming().flatten() {
                task.set_nonblocking(true).unwrap();
                let mut line = line.lock().unwrap();
                line.arrivals += 1;
                line.waiting.push_back(task);
                line.advance();
            }
        });
        gate
    }

    /// The part of a cluster's configuration that lets tasks reach it.
    pub fn config(&self) -> String {
        Self::config_for(&[self])
    }

    pub fn config_for(gates: &[&Self]) -> String {
        let addresses = Vec::from_iter(gates.iter().map(|gate| gate.address.to_string()));
        format!("[queues.default]\nallow-net = {addresses:?}\n")
    }

    /// Like [`Workstation::guest`], with a command `wait` that waits here.
    pub fn guest(&self, machine: &Workstation, command: &str, script: &str) -> Creel {
        let address = self.address;
        let script = script.replace("wait", &format!("fetch {address}"));
        machine.guest(&format!("{command} --allow-net {address}"), &script)
    }

    /// How many times a task has come, which counts its reruns.
    pub fn arrivals(&self) -> usize {
        self.line().arrivals
    }

    /// Waits until just `count` living tasks are held up.
    #[track_caller]
    pub fn wait_for(&self, count: usize) {
        wait_until(&format!("{count} tasks at the gate"), || self.line().waiting.len() == count);
    }

    /// Lets `count` more tasks through, whenever they come.
    pub fn pass(&self, count: usize) {
        let mut line = self.line();
        line.passes = line.passes.saturating_add(count);
        line.advance();
    }

    /// Waits for a task, and holds it up until the result is dropped, whatever the gate does.
    #[track_caller]
    pub fn detain(&self) -> TcpStream {
        eventually("a task at the gate", || self.line().waiting.pop_front())
    }

    pub fn open(&self) {
        self.pass(usize::MAX);
    }

    fn line(&self) -> MutexGuard<'_, Line> {
        let mut line = self.line.lock().unwrap();
        line.advance();
        line
    }
}

/// What an array over `1..=count` prints if each task echoes its item.
pub fn numbered(count: usize) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}
