//! The order in which requests are served. It knows no names, nodes or containers.
//!
//! Queues, users and applications are all members of one tree, which has a root for each partition
//! of the nodes. Each member has a [`Rank`] among its siblings. To find the next request, start at
//! the root, go to the child of lowest rank that wants something, and repeat down to an
//! application. Its requests are in order of priority. A request that cannot be granted is passed
//! over, so a large one does not hold up the small ones behind it; `preemption` sees that the large
//! one is not starved.
//!
//! A rank compares three things in turn:
//!
//! 1. The tier. Queues below their guarantee come first, and higher priorities before lower ones.
//! 2. The share, which is the largest part of the cluster's vcores, memory or disk that the member
//!    holds, divided by its weight. Under FIFO order, the number of the application stands here.
//! 3. When the member last got or gave up a container, so that equals take turns.
//!
//! # Example
//!
//! A cluster has 12 vcores and 48 GiB, and everyone wants more.
//!
//! ```text
//! root
//! ├─ queue etl, weight 2     5 vcores, 18 GiB     share 5/12 ÷ 2 = 0.21
//! │  ├─ user ann             3 vcores,  2 GiB     share 3/12     = 0.25
//! │  └─ user bob             2 vcores, 16 GiB     share 16/48    = 0.33
//! └─ queue web, weight 1     3 vcores,  3 GiB     share 3/12 ÷ 1 = 0.25
//! ```
//!
//! The queue etl is ahead of web, and within it ann is ahead of bob, whose memory counts against
//! him. So ann gets the next container, say of 2 vcores. That raises etl to 7/12 ÷ 2 = 0.29, and
//! web is next. If web had a guarantee of 4 vcores, it would have gone first whatever its share.
//!
//! Under the `fifo` policy queues do not compete. They are [`Ranking::Transparent`]: each stands
//! where its first application does, so all applications form one line.
//!
//! # Cost
//!
//! Each member keeps its children sorted, so a grant or a release costs a few logarithms. `search`
//! says how the search avoids the requests that cannot be granted.

mod donors;
mod member;
mod rank;
mod search;
mod share_tree;

pub(crate) use self::donors::Donors;
pub(crate) use self::member::{MemberKey, RequestKey, TreeMember};
pub(crate) use self::rank::{Rank, Ranking};
pub(crate) use self::search::RequestSearch;
pub(crate) use self::share_tree::{Fork, ShareTree};
