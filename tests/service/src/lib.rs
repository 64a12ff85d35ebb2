//! An auxiliary service for the end-to-end tests. Its name says what it does when a container that
//! is not a master's starts.

use std::{fs, hint::black_box, thread, time::Duration};

use exports::creel::service::events::{Application, Container, Guest};

wit_bindgen::generate!({ path: "../../wit/service" });

pub struct Faulty;

#[cfg(target_family = "wasm")]
export!(Faulty);

const MIB: usize = 1 << 20;

fn misbehave(name: &str) -> Vec<u8> {
    match name {
        "trap" => panic!("as asked"),
        "exit" => std::process::exit(0),
        "spin" => loop {
            black_box(name);
        },
        "hang" => thread::sleep(Duration::MAX),
        "shout" => (0..MIB).for_each(|_| println!("hear me")),
        "hoard" => drop(black_box(vec![1_u8; 32 * MIB])),
        "fill" => fs::write("filling", vec![1; 2 * MIB]).expect("no room"),
        "ramble" => return vec![b'x'; MIB],
        _ => panic!("there is no service `{name}`"),
    }
    b"unharmed".into()
}

impl Guest for Faulty {
    fn resume(applications: Vec<Application>, containers: Vec<Container>) {
        println!("resumed with {} and {}", applications.len(), containers.len());
    }

    fn application_started(_: Application) {}

    fn container_started(container: Container) -> Vec<u8> {
        let name = std::env::args().next().unwrap_or_default();
        if container.master { Vec::new() } else { misbehave(&name) }
    }

    fn container_ended(_: Container) {}

    fn application_ended(_: Application) {}
}
