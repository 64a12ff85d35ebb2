//! Compiles the built-in master, which the binary embeds.

use creel_guest_build::{PREVIEW_2, build, keep};

fn main() {
    keep(&build("guest-sdk/masters", PREVIEW_2).join("creel-master.wasm"), "creel-master.wasm");
}
