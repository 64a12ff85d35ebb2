//! A user's side of Creel: [`Plan`] turns options and local files into a job, and [`Client`]
//! submits it and brings its results back.
//!
//! Everything here works over any [`creel_rpc::Dial`] and returns data. It knows nothing of
//! terminals, signals or profiles.

mod client;
mod columns;
mod matching;
mod placeholder;
mod plan;
mod results;
mod splits;

pub use self::{client::*, plan::*, results::*, splits::Inputs};
