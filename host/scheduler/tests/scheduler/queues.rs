//! Admission, limits, and changes to the queues while work runs.

use creel_model::{RefusalKind, Result, config::Config};
use creel_scheduler::ContainerKind;

use crate::scenario::*;

fn admit(cluster: &Scenario, who: &str, queue: Option<&str>) -> Result<String> {
    Ok(cluster.scheduler.admit(&user(who), queue.map(name).as_ref())?.queue.to_string())
}

fn reload(cluster: &mut Scenario, config: &str) -> Result<()> {
    cluster.scheduler.reconfigure(&Config::parse(config)?).map(|()| cluster.step())
}

#[test]
fn why_names_the_limit_that_binds() {
    let config = "queues = { etl.limit = { cpu = 58 }, 'etl/a' = {}, web.user-limit = '10%' }";
    let mut cluster = Scenario::with_nodes(config, 10, cores(10));
    let [etl, web] = ["etl/a", "web"].map(|queue| cluster.array(queue, ENDLESS, cores(1)));
    assert_eq!(cluster.why(etl), "queue etl is at its limit, 58 of 58 vcores");
    assert_eq!(cluster.why(web), "ann is at the limit for one user of queue web, 10 of 10 vcores");
    let other = cluster.submit(spec("bob", "web"), ENDLESS, &need(cores(1)), ContainerKind::Task);
    assert_eq!(cluster.running([etl, web, other]), [58, 10, 10]);
}

#[test]
fn running_and_waiting_applications_are_limited_across_a_subtree() {
    let config =
        "queues = { q = { max-running-apps = 1, max-waiting-apps = 2 }, 'q/a' = {}, 'q/b' = {} }";
    let mut cluster = Scenario::with_nodes(config, 1, cores(8));
    let apps = ["q/a", "q/a", "q/b"].map(|queue| cluster.program(queue, cores(1)));
    assert_eq!(cluster.why(apps[2]), "queue q is at its limit, 1 of 1 running applications");
    assert_eq!(admit(&cluster, "ann", Some("q/b")).unwrap_err().kind, RefusalKind::Limit);
    cluster.scheduler.set_priority(apps[2], 1.into());
    cluster.finish(apps[0]);
    assert_eq!(cluster.running(apps), [0, 0, 1]);
    assert!(admit(&cluster, "ann", Some("q/b")).is_ok());
}

#[test]
fn every_submit_list_on_the_way_down_must_agree() {
    let cluster = Scenario::new(
        "[queues]
        etl = { submit = ['@etl', 'alice'], administer = ['olga'] }
        'etl/nightly'.submit = ['alice', 'bob']
        'etl/other' = {}",
    );
    let may = |who| ["etl/nightly", "etl/other"].map(|q| admit(&cluster, who, Some(q)).is_ok());
    assert_eq!(
        ["alice", "bob", "cy etl", "olga"].map(may),
        [[true; 2], [false; 2], [false, true], [true; 2]]
    );
    let administers = |who| cluster.scheduler.administers(&user(who), &name("etl/other"));
    assert_eq!(["olga", "alice"].map(administers), [true, false]);
    assert_says(admit(&cluster, "alice", Some("etl")).unwrap_err(), &["holds other queues"]);
    assert_says(admit(&cluster, "alice", Some("etl/nitely")).unwrap_err(), &["mean etl/nightly"]);
    assert_says(
        admit(&cluster, "alice", None).unwrap_err(),
        &["the `queue` option", "etl/nightly, etl/other"],
    );
    assert_eq!(admit(&cluster, "cy etl", None).unwrap(), "etl/other");
}

#[test]
fn placement_rules_choose_queues_and_make_them_on_demand() {
    let config = "queues = { etl = {}, ops = {}, users.max-fuel = '5G' }
        placement = [
            { match = ['root'], queue = 'ops' },
            { queue = '{group}' },
            { queue = 'users/{user}', create = true },
        ]";
    let mut cluster = Scenario::with_nodes(config, 1, cores(1));
    let placed =
        ["root etl", "ann staff etl", "bob staff"].map(|who| admit(&cluster, who, None).unwrap());
    assert_eq!(placed, ["ops", "etl", "users/bob"]);
    assert_eq!(cluster.scheduler.terms(&name("users/bob")).permit.max_fuel, Some(5_000_000_000));

    let app = cluster.program("users/bob", cores(1));
    assert_eq!(cluster.queue("users/bob").unwrap().running_apps, 1);
    assert!(admit(&cluster, "bob", Some("users/bob")).is_ok());
    assert!(admit(&cluster, "eve", Some("users/bob")).is_err());
    cluster.finish(app);
    assert_eq!(cluster.queue("users/bob"), None);
}

#[test]
fn task_terms_are_inherited_and_a_default_never_passes_the_maximum() {
    let cluster = Scenario::new(
        "[queues]
        a = { default-timeout = '1h', max-fuel = 100, allow-net = ['db:5432'] }
        'a/b'.max-timeout = '1s'",
    );
    let terms = cluster.scheduler.terms(&name("a/b"));
    assert_eq!((terms.default_fuel, terms.default_timeout), (Some(100), Some(SECOND)));
    assert_eq!(terms.permit.allow_net, ["db:5432"]);
}

#[test]
fn a_reload_applies_to_running_work_or_not_at_all() {
    let mut cluster = Scenario::with_nodes("queues.a.limit = '25%'", 1, cores(8));
    let app = cluster.array("a", ENDLESS, cores(1));
    reload(&mut cluster, "queues = { a.limit = '50%', b = {} }").unwrap();
    assert_eq!(cluster.running([app]), [4]);

    assert_says(reload(&mut cluster, "queues.c = {}").unwrap_err(), &["queue stop a"]);
    assert_says(reload(&mut cluster, "queues.'a/x' = {}").unwrap_err(), &["hold other queues"]);
    assert!(cluster.queue("b").is_some() && cluster.queue("c").is_none());
}

#[test]
fn a_stopped_queue_drains_and_can_then_be_removed() {
    let mut cluster = Scenario::with_nodes("queues = { 'a/x' = {}, b = {} }", 1, cores(1));
    let apps = [(); 2].map(|()| cluster.program("a/x", cores(1)));
    cluster.scheduler.set_stopped(&name("a"), true).unwrap();
    assert_says(admit(&cluster, "ann", Some("a/x")).unwrap_err(), &["queue a is stopped"]);
    for app in apps {
        assert_eq!(cluster.running([app]), [1]);
        cluster.finish(app);
    }
    reload(&mut cluster, "queues.b = {}").unwrap();
    assert!(cluster.scheduler.set_stopped(&name("a"), false).is_err());
}

#[test]
fn a_queue_that_was_made_on_demand_stays_stopped_once_it_has_drained() {
    let config = "placement = [{ queue = 'users/{user}', create = true }]";
    let mut cluster = Scenario::with_nodes(config, 1, cores(1));
    let app = cluster.program("users/ann", cores(1));
    cluster.scheduler.set_stopped(&name("users/ann"), true).unwrap();
    cluster.finish(app);
    reload(&mut cluster, config).unwrap();
    assert_says(admit(&cluster, "ann", None).unwrap_err(), &["queue users/ann is stopped"]);
}

#[test]
fn the_implied_default_queue_drains_by_itself_when_queues_are_first_configured() {
    let mut cluster = Scenario::with_nodes("", 1, cores(1));
    let app = cluster.program("default", cores(1));
    reload(&mut cluster, "queues.etl = {}").unwrap();
    assert_eq!(cluster.queue("default").unwrap().used, cores(1));
    assert_eq!(admit(&cluster, "ann", None).unwrap(), "etl");
    cluster.finish(app);
    assert_eq!(cluster.queue("default"), None);
}
