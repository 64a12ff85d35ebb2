//! Cooperative time slices. Whoever polls a guest starts a turn, and host code that works for the
//! guest yields once that turn is over.

use std::{cell::Cell, future::poll_fn, task::Poll, time::Duration, time::Instant};

thread_local! {
    static TURN_ENDS: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Starts a turn on this thread. On a thread that never starts one, nothing ever yields.
pub fn start_turn(length: Duration) {
    TURN_ENDS.set(Some(Instant::now() + length));
}

// A guest's stack moves between threads, so a caller must not keep the thread-local's address.
#[inline(never)]
pub fn turn_is_over() -> bool {
    TURN_ENDS.get().is_some_and(|end| Instant::now() >= end)
}

/// Gives up the core if the turn is over. Fuel makes a guest's own code yield, but host code that
/// runs for long, or again and again, has to call this.
pub async fn yield_if_due() {
    let mut yields = turn_is_over();
    poll_fn(|context| {
        if !std::mem::take(&mut yields) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
