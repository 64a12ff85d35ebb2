//! What a queue lets its tasks do: its maximums, and the addresses that they may reach.

use std::{io::Write, net::TcpListener, thread};

use crate::harness::*;
use crate::sandbox::run;

#[test]
fn a_queues_maximum_binds_a_task_that_asks_for_no_limit() {
    let cluster = Cluster::with_config("[queues.default]\nmax-fuel = \"5M\"", 1);
    run(&cluster, "", GUEST_P2, "spin").run().exits(152).says("its queue allows");
}

/// A server on loopback that greets each connection, and its address.
fn greeter() -> String {
    server("hello\n".into())
}

fn server(greeting: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            connection.write_all(greeting.as_bytes()).ok();
        }
    });
    address
}

#[test]
fn a_task_reaches_only_addresses_that_it_and_its_queue_both_allow() {
    let (open, unasked, closed) = (greeter(), greeter(), greeter());
    let named = open.replace("127.0.0.1", "localhost");
    let config = format!("[queues.default]\nallow-net = [{open:?}, {unasked:?}, {named:?}]");
    let cluster = Cluster::with_config(&config, 1);
    let with = |allowed: &str, script: &str| {
        run(&cluster, &format!("--allow-net {allowed}"), GUEST_P2, script).run()
    };

    assert_eq!(with(&open, &format!("fetch {open}")).out(), "hello\n");
    assert_eq!(with(&named, &format!("fetch {named}")).out(), "hello\n");
    let denied = "PermissionDenied\n";
    assert_eq!(run(&cluster, "", GUEST_P2, &format!("try fetch {open}")).ok().out(), denied);
    assert_eq!(with(&open, &format!("try fetch {unasked}")).out(), denied);
    assert_eq!(with(&open, "try listen 127.0.0.1:0").out(), denied);
    with(&open, &format!("fetch {named}")).exits(1);
    assert_eq!(with(&closed, &format!("fetch {closed}")).out(), "");
    assert_eq!(with(&open, &format!("hoard-sockets {open}")).exits(1).word(), "64");
}

/// A limit on a rate is a least time, which no load on the machine can break.
#[test]
fn a_tasks_bytes_and_connections_are_paced() {
    let (large, small) = (server("x".repeat(32 << 20)), greeter());
    let cluster =
        Cluster::with_config(&format!("[queues.default]\nallow-net = [{large:?}, {small:?}]"), 1);
    for (address, command, least) in [(large, "fetch", 0.4), (small, "hoard-sockets", 0.2)] {
        run(&cluster, &format!("--allow-net {address}"), GUEST_P2, &format!("{command} {address}"))
            .run();
        let task = &cluster.json(&["tasks", &cluster.newest_app()])[0];
        assert!(task["seconds"].as_f64().unwrap() > least, "{command}: {task}");
    }
}
