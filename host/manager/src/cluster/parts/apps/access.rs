//! Who may see or change an application. Every interface's decision is made here.

use creel_model::{JobOption, Result, User, refuse};
use creel_scheduler::Scheduler;

use super::rows::unknown_app;
use crate::schema::AppRecord;

#[derive(Clone, Copy, PartialEq)]
pub enum Right {
    View,
    Modify,
}

pub fn has_right(scheduler: &Scheduler, user: &User, app: &AppRecord, right: Right) -> bool {
    user.name == app.user
        || app.modify.names(user)
        || (right == Right::View && app.view.names(user))
        || scheduler.administers(user, &app.queue)
}

/// A user who may not view an application is not told that it exists.
pub fn check_right(
    scheduler: &Scheduler,
    user: &User,
    app: &AppRecord,
    right: Right,
) -> Result<()> {
    if !has_right(scheduler, user, app, Right::View) {
        return Err(unknown_app(app.id));
    }
    if !has_right(scheduler, user, app, right) {
        refuse!(
            Denied,
            "{} may view {} but not change it\nhelp: its owner names who may with {}",
            user.name,
            app.id,
            JobOption("modify")
        );
    }
    Ok(())
}
