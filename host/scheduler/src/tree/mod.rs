//! Who is served next. Queues, users and applications are all members of one tree, with a root
//! for each pool, and each member keeps its children in a [`Line`]. An application's children are
//! its requests. The tree knows no names, nodes or containers.

mod donors;
mod line;

use std::ops::{Index, IndexMut};

use creel_model::Resource;
use slab::Slab;

pub(crate) use self::{
    donors::Donors,
    line::{Entry, Line, Rank},
};
use crate::cluster::SHAPE_BITS;
use crate::measure::{Pool, Pools, dominant};

pub(crate) type MemberKey = usize;

/// How a member compares with its siblings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ranking {
    /// It has no rank of its own: its children's ranks show through.
    Through,
    /// By its dominant share for its weight, and ahead of every tier while below its guarantee.
    Share { tier: u32, weight: f64 },
    /// By its time of arrival.
    Arrival { tier: u32, number: u32 },
}

/// Its line comes last, so that the entries in use lie next to the other fields.
#[repr(C)]
pub(crate) struct Member {
    pub ranking: Ranking,
    pub guarantee: Option<Resource>,
    pub limit: Option<Resource>,
    /// By the containers that are not paused.
    pub used: Resource,
    /// What it is ranked by: `used`, but for the exchanges in a plan that is being made.
    pub load: Resource,
    /// The size of its paused containers. They count against its limit, but not in its rank, or
    /// their memory could keep them from ever having vcores again.
    pub paused: Resource,
    pub paused_containers: u64,
    /// Kept back under its limit for claims.
    pub claimed: Resource,
    /// For an application, its key. The line then holds requests.
    pub app: Option<usize>,
    pub is_user: bool,
    pub pool: Pool,
    /// For an application, how many containers it has.
    pub containers: usize,
    /// Its wants are not shown to its parent.
    pub hidden: bool,
    /// Losing a container loses work, so among equals the youngest gives way.
    pub fragile: bool,
    /// The parent, and the slot in its line.
    place: Option<(MemberKey, usize)>,
    /// When it last came, got or gave, so that equals take turns.
    pub served: u64,
    pub line: Line,
}

impl Member {
    /// What its containers take up on their nodes.
    pub fn held(&self) -> Resource {
        self.used + self.paused.without_vcores()
    }

    pub fn parent(&self) -> Option<MemberKey> {
        self.place.map(|(parent, _)| parent)
    }

    /// How many times its guarantee `load` is.
    pub fn of_guarantee(&self, load: Resource) -> f64 {
        self.guarantee.map_or(f64::INFINITY, |guarantee| dominant(load, guarantee))
    }

    pub fn is_below_guarantee(&self) -> bool {
        self.of_guarantee(self.load) < 1.0
    }

    fn change_use(&mut self, change: impl Fn(Resource) -> Resource) {
        (self.used, self.load) = (change(self.used), change(self.load));
    }
}

/// Where the paths from the root to two applications part.
pub(crate) struct Fork {
    /// The two siblings there.
    pub sides: [MemberKey; 2],
    /// On each side, the highest member that has a rank of its own.
    pub contenders: [MemberKey; 2],
}

pub(crate) struct Tree {
    members: Slab<Member>,
    pub roots: Pools<MemberKey>,
    /// What shares are measured against.
    pub totals: Pools<Resource>,
    /// For each bit, no shape that has it is smaller than this.
    pub least: [Resource; SHAPE_BITS],
    clock: u64,
}

impl Index<MemberKey> for Tree {
    type Output = Member;

    fn index(&self, key: MemberKey) -> &Member {
        &self.members[key]
    }
}

/// A change shows in the lines after [`Tree::refresh`].
impl IndexMut<MemberKey> for Tree {
    fn index_mut(&mut self, key: MemberKey) -> &mut Member {
        &mut self.members[key]
    }
}

impl Tree {
    pub fn new() -> Self {
        let mut tree = Self {
            members: Slab::new(),
            roots: Pools::default(),
            totals: Pools::default(),
            least: [Resource::ZERO; SHAPE_BITS],
            clock: 0,
        };
        tree.roots = Pools::from_fn(|pool| tree.add(pool));
        tree
    }

    /// Makes a member that has no parent yet.
    pub fn add(&mut self, pool: Pool) -> MemberKey {
        self.clock += 1;
        self.members.insert(Member {
            pool,
            ranking: Ranking::Through,
            guarantee: None,
            limit: None,
            used: Resource::ZERO,
            load: Resource::ZERO,
            paused: Resource::ZERO,
            paused_containers: 0,
            claimed: Resource::ZERO,
            app: None,
            is_user: false,
            containers: 0,
            hidden: false,
            fragile: false,
            line: Line::default(),
            place: None,
            served: self.clock,
        })
    }

    pub fn add_under(&mut self, parent: MemberKey) -> MemberKey {
        let key = self.add(self[parent].pool);
        self.attach(key, parent);
        key
    }

    pub fn attach(&mut self, key: MemberKey, parent: MemberKey) {
        let Member { used, paused, paused_containers, .. } = self[key];
        self[key].place = Some((parent, self[parent].line.insert()));
        self.along(parent, |member| {
            member.change_use(|held| held + used);
            member.paused += paused;
            member.paused_containers += paused_containers;
        });
        self.refresh(key);
    }

    pub fn detach(&mut self, key: MemberKey) {
        let Some((parent, slot)) = self[key].place.take() else { return };
        let Member { used, paused, paused_containers, .. } = self[key];
        self[parent].line.remove(slot);
        self.update(parent, |member| {
            member.change_use(|held| held - used);
            member.paused -= paused;
            member.paused_containers -= paused_containers;
        });
    }

    pub fn remove(&mut self, key: MemberKey) {
        self.detach(key);
        self.members.remove(key);
    }

    /// A member and then its ancestors.
    pub fn path(&self, key: MemberKey) -> impl Iterator<Item = MemberKey> {
        std::iter::successors(Some(key), |&key| self[key].parent())
    }

    /// Changes a member and its ancestors, and leaves their lines as they were.
    pub fn along(&mut self, key: MemberKey, change: impl Fn(&mut Member)) {
        let mut next = Some(key);
        while let Some(key) = next {
            change(&mut self[key]);
            next = self[key].parent();
        }
    }

    /// Accounts for a container that was granted or released.
    pub fn charge(&mut self, key: MemberKey, change: impl Fn(Resource) -> Resource) {
        self.clock += 1;
        let clock = self.clock;
        self.update(key, |member| {
            member.change_use(&change);
            member.served = clock;
        });
    }

    /// Brings the lines above a member up to date.
    pub fn refresh(&mut self, key: MemberKey) {
        self.update(key, |_| {});
    }

    /// Changes a member and its ancestors, and shows it in their lines.
    pub fn update(&mut self, mut key: MemberKey, change: impl Fn(&mut Member)) {
        change(&mut self[key]);
        while let Some((parent, slot)) = self[key].place {
            change(&mut self[parent]);
            let entry = self.entry(key);
            self[parent].line.set(slot, entry);
            key = parent;
        }
    }

    pub fn refresh_all(&mut self) {
        let keys: Vec<_> = self.members.iter().map(|(key, _)| key).collect();
        keys.into_iter().for_each(|key| self.refresh(key));
    }

    /// The rank that a member would have with this load.
    pub fn rank(&self, member: &Member, load: Resource) -> Option<Rank> {
        // The bits of a positive float sort as it does, and rounding lets equal shares tie.
        let bits = |share: f64| (share as f32).to_bits();
        let (tier, load) = match member.ranking {
            Ranking::Through => return None,
            Ranking::Arrival { tier, number } => (tier, number),
            Ranking::Share { tier, weight } => match member.of_guarantee(load) {
                part if part < 1.0 => (0, bits(part)),
                _ => (tier, bits(dominant(load, self.totals[member.pool]) / weight)),
            },
        };
        // Of two equal applications, one that has work in hand goes before one that would begin more.
        let begins_more = member.app.is_some() && member.paused_containers == 0;
        Some(Rank::new(tier, load, u64::from(begins_more) << 62 | member.served))
    }

    fn entry(&self, key: MemberKey) -> Entry {
        let member = &self[key];
        let Entry { first, last, .. } = match self.rank(member, member.load) {
            Some(first) => {
                let last = if member.fragile { first } else { first.with_reversed_tie() };
                Entry { first, last, ..Entry::EMPTY }
            }
            None => member.line.summary(),
        };
        let mut entry = Entry { child: key, ..Entry::EMPTY };
        if member.line.wants() && !member.hidden {
            let room = member.limit.map(|limit| limit - member.held() - member.claimed);
            let shapes = member.line.shapes();
            (entry.first, entry.shapes) = (first, room.map_or(shapes, |r| self.within(shapes, r)));
        }
        if member.load != Resource::ZERO {
            entry.last = last;
        }
        entry
    }

    /// Those of `shapes` that may fit in `room`.
    fn within(&self, shapes: u64, room: Resource) -> u64 {
        let (mut rest, mut kept) = (shapes, 0);
        while rest != 0 {
            let bit = rest.trailing_zeros();
            kept |= u64::from(self.least[bit as usize].fits_in(room)) << bit;
            rest &= rest - 1;
        }
        kept
    }

    /// What a member's parent last heard of it.
    pub fn published(&self, key: MemberKey) -> Entry {
        self[key].place.map_or(Entry::EMPTY, |(parent, slot)| self[parent].line.entries()[slot])
    }

    /// The nearest member on the path whose limit `usage` would pass, with what is paused.
    pub fn binding(
        &self,
        key: MemberKey,
        usage: impl Fn(&Member) -> Resource,
    ) -> Option<MemberKey> {
        let passed = |member: &Member| {
            let all = |member: &Member| usage(member) + member.paused.without_vcores();
            member.limit.is_some_and(|limit| !all(member).fits_in(limit))
        };
        self.path(key).find(|&key| passed(&self[key]))
    }

    /// The first request in a pool that has one of `shapes` and that `accept` takes.
    pub fn next_request(
        &self,
        pool: Pool,
        shapes: u64,
        accept: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let (_, request) = self.search(self.roots[pool], shapes, Rank::HIGHEST, &accept)?;
        Some(request)
    }

    /// The same under one member and below `bound`, with the rank that it has in that line.
    fn search(
        &self,
        key: MemberKey,
        shapes: u64,
        bound: Rank,
        accept: &impl Fn(usize) -> bool,
    ) -> Option<(Rank, usize)> {
        let member = &self[key];
        member.line.best(shapes, bound, &|child, rank, bound| {
            if member.app.is_some() {
                accept(child).then_some((rank, child))
            } else if self[child].ranking == Ranking::Through {
                self.search(child, shapes, bound, accept)
            } else {
                self.search(child, shapes, Rank::HIGHEST, accept).map(|(_, found)| (rank, found))
            }
        })
    }

    /// The application that is first in line, whether or not it can be served.
    pub fn first_app(&self, pool: Pool) -> Option<MemberKey> {
        let mut key = self.roots[pool];
        while self[key].app.is_none() {
            key = self[key].line.first()?;
        }
        Some(key)
    }

    /// The highest member from `app` up to `side` that has a rank of its own.
    pub fn contender(&self, app: MemberKey, side: MemberKey) -> MemberKey {
        let below = self.path(app).take_while(|&key| Some(key) != self[side].parent());
        below.filter(|&key| self[key].ranking != Ranking::Through).last().unwrap_or(app)
    }

    /// `None` for one application, or for two in different pools.
    pub fn fork(&self, one: MemberKey, other: MemberKey) -> Option<Fork> {
        let sibling = |side: MemberKey| {
            self.path(other).find(|&key| self[key].parent() == self[side].parent())
        };
        let (ours, theirs) = self.path(one).find_map(|side| Some((side, sibling(side)?)))?;
        (ours != theirs && self[ours].place.is_some()).then(|| Fork {
            sides: [ours, theirs],
            contenders: [self.contender(one, ours), self.contender(other, theirs)],
        })
    }
}
