//! Guards that matter only at an unlucky moment, or against a journal that no real master writes.

use std::{fs, net::UdpSocket, sync::Arc, thread, time::Duration};

use creel_auth::Member;
use creel_model::index::{BatchSummary, Lookup};
use creel_model::journal::{Batch, Entry, Tally, TaskResult};
use creel_model::wire::lease::{Channel, Command, FromLease, OpenSession, Report, ToLease};
use creel_model::wire::master::{FromMaster, ToMaster};
use creel_model::wire::user::{Submit, Update, Watch};
use creel_model::wire::{Follow, ManagerCall, ManagerRole};
use creel_model::{Cause, Content, End, File, Job, Outcome, Result, Source, Task, TaskName, codec};
use creel_net::{Connection, Credentials, Endpoint, Managers};
use creel_rpc::{Calls, Dial, Stream};
use rustix::process::Pid;
use tokio::sync::{Notify, Semaphore};

use crate::harness::{wire::*, *};

/// A fake node and its master send no heartbeats.
const NO_EXPIRY: &str = "[timing]\nnode-expiry = '1h'\nmaster-expiry = '1h'\n";

/// Submits `job`, and returns its id and its master, which the test plays on a fake node.
async fn play_master(cluster: &Cluster, job: Job) -> (String, FakeNode, NodeSession, FakeMaster) {
    let submit = Submit { key: 1_u128.into(), job, blobs: Vec::new() };
    let app = connect(&cluster.profile()).call(submit).await.unwrap();
    let host = FakeNode::join(&cluster.invite(&["node"]), "host", FakeNode::HOST).await;
    let mut link = host.register(&[]).await.unwrap();
    let master = host.resume(&link.next_launch().await.master.unwrap().token).await.unwrap();
    (app.to_string(), host, link, master)
}

/// This takes as long as a runner may stay idle, which is 30 s.
#[test]
fn a_runner_with_unacknowledged_reports_outlasts_an_idle_one() {
    in_time(async {
        // Runners are checked for idleness at each heartbeat, which this sets to 3 s.
        let mut cluster = Cluster::with_config("[timing]\nnode-expiry = '1h'", 0);
        let (_, host, _link, mut master) = play_master(&cluster, empty_array()).await;
        cluster.add_node("n1", &[]);
        let (grant, access) = master.container_on("n1").await;
        tokio::spawn(async move {
            loop {
                master.send(FromMaster::Heartbeat).await;
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
        let address = access.node.address.to_string();
        let node = host.endpoint.connect(&address, &Member::Node(grant.node)).await.unwrap();
        let open = async || node.open(OpenSession(access.token.clone())).await.unwrap().1;

        let mut session = open().await;
        let close = Channel::new(grant.container).send(Command::Close);
        session.writer.queue(&ToLease::Start(grant.token)).unwrap();
        session.writer.send(&ToLease::Packet(close)).await.unwrap();
        assert_eq!(reported_end(&mut session).await, End::Finished);
        let holding = cluster.node("n1").runners();
        assert_eq!(holding.len(), 1);

        // This user's runner falls idle more than a heartbeat later, so it would be the last to go.
        cluster.user("other", &[]).guest("run", "sleep 4").ok();
        let node = cluster.node("n1");
        wait_until("the idle runner to quit", || {
            node.runners().iter().all(|runner| holding.contains(runner))
        });
        assert_eq!(node.runners(), holding);
        assert_eq!(reported_end(&mut open().await).await, End::Finished);
    });
}

/// Waits for a container's last report, and does not acknowledge it.
async fn reported_end(session: &mut Stream) -> End {
    loop {
        if let FromLease::Packet(packet) = session.reader.receive().await.unwrap()
            && let Some((_, report)) = packet.message
            && let Ok(Report::Ended(end)) = report.decode()
        {
            return end;
        }
    }
}

/// Stands between a client and its manager, and holds up submissions.
struct Relay {
    address: String,
    manager: Managers,
    has_submission: Notify,
    /// One permit lets every submission through.
    release: Semaphore,
}

impl Relay {
    /// Returns the relay, and a machine whose profile leads to it.
    fn start(cluster: &Cluster) -> (Arc<Self>, Workstation) {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let relay = Arc::new(Self {
            address: socket.local_addr().unwrap().to_string(),
            manager: connect(&cluster.profile()),
            has_submission: Notify::new(),
            release: Semaphore::new(0),
        });
        let machine = Workstation::new();
        let mut profile = Credentials::load(&cluster.profile()).unwrap();
        profile.managers = vec![relay.address.clone()];
        fs::create_dir_all(machine.profile().parent().unwrap()).unwrap();
        profile.save(&machine.profile()).unwrap();

        let key = Credentials::load(&cluster.managers[0].dir.join("manager-key.toml")).unwrap();
        let endpoint = Endpoint::server(&key, socket).unwrap();
        let serving = relay.clone();
        tokio::spawn(async move { endpoint.accept(move |to| serving.clone().serve(to)).await });
        (relay, machine)
    }

    async fn serve(self: Arc<Self>, client: Connection) {
        while let Some(stream) = client.accept().await {
            tokio::spawn(self.clone().pass_on(stream));
        }
    }

    async fn pass_on(self: Arc<Self>, mut client: Stream) -> Result<()> {
        let call = client.reader.receive().await?;
        match call {
            // A client that learnt the manager's own address would go round the relay.
            ManagerCall::Follow(_) => {
                let managers = vec![self.address.clone()];
                let standing = ManagerRole { managers, ..self.manager.call(Follow).await? };
                client.writer.reply(standing).await?;
                return client.reader.next::<()>().await.map(drop);
            }
            ManagerCall::SubmitAndWatch(_) => {
                self.has_submission.notify_one();
                drop(self.release.acquire().await);
            }
            _ => {}
        }
        let mut manager = self.manager.dial().await?;
        manager.writer.send(&call).await?;
        client.splice(manager).await
    }

    /// Starts `creel run`, and presses Ctrl-C while its submission is on the way.
    async fn interrupt_run(&self, machine: &Workstation) -> Process {
        let run = machine.guest("run", "sleep").start();
        self.has_submission.notified().await;
        run.signal(Signal::INT);
        run
    }
}

#[test]
fn ctrl_c_during_a_submission_kills_the_application_once_it_has_an_id() {
    in_time(async {
        let cluster = Cluster::start(0);
        let (relay, machine) = Relay::start(&cluster);
        let run = relay.interrupt_run(&machine).await;
        relay.release.add_permits(1);
        let id = cluster.newest_app();
        run.finish().exits(130).says(&format!("killing {id}"));
        assert_eq!(cluster.json(&["status", &id])["state"], "killed");
    });
}

#[test]
fn ctrl_c_during_a_submission_that_is_never_answered_says_that_the_job_may_exist() {
    in_time(async {
        let cluster = Cluster::start(0);
        let (relay, machine) = Relay::start(&cluster);
        let run = relay.interrupt_run(&machine).await;
        run.finish().exits(130).says("the job may have been submitted");
    });
}

/// Deep enough that a path which did climb out would still be in the working folder.
const INTO: &str = "a/b/into";

/// An array of one task, with the item `item` and the output `out`. Its standard output goes to a
/// file that is named after the item.
fn one_task(step_name: &str) -> Job {
    let name = TaskName { id: 0, index: 1, item: "item".into() };
    let mut job = empty_array();
    let step = &mut job.steps[0];
    step.name = step_name.into();
    step.tasks = 1;
    step.pages = vec![Content::Inline(codec::pack(&[Task { name, ..Task::default() }]))];
    step.template.invocation.outputs = vec!["out".parse().unwrap()];
    step.delivery.stdout = Some("{}.txt".into());
    job
}

/// A journal's page that gives the task of [`one_task`] another index and item, and one output.
fn forged_page(outcome: Outcome, output: &str) -> Vec<u8> {
    // No `TaskPath` can hold `..`, so the dots go in after the page is packed.
    let path = output.replace("..", "@@").parse().unwrap();
    let content = Content::Inline("forged".into());
    let file = File { path, source: Source::File(content.clone()), visibility: Default::default() };
    let result = TaskResult {
        name: TaskName { id: 0, index: u64::MAX, item: "../stray".into() },
        attempts: 1,
        node: "host".parse().unwrap(),
        outcome: Outcome { stdout: content, outputs: vec![file], ..outcome },
    };
    let mut page = codec::pack(&[Entry::Task(result)]).to_vec();
    while let Some(at) = page.windows(3).position(|bytes| bytes == b"/@@") {
        page[at..at + 3].copy_from_slice(b"/..");
    }
    page
}

fn failure() -> Outcome {
    Outcome::failed(Cause::Exit, "it failed")
}

/// A cluster with one application, whose journal holds `page`, and that application's id.
async fn with_journal(job: Job, page: Vec<u8>) -> (Cluster, String) {
    let cluster = Cluster::with_config(NO_EXPIRY, 0);
    let (id, _host, _link, mut master) = play_master(&cluster, job).await;
    let batch =
        Batch { page: Content::Inline(page.into()), tally: Tally::default(), summary: None };
    master.send(FromMaster::Append { offset: 0, batch }).await;
    master.next(|message| matches!(message, ToMaster::Appended(1)).then_some(())).await;
    (cluster, id)
}

#[test]
fn a_search_skips_a_batch_only_for_a_summary_that_is_within_bounds() {
    #[derive(serde::Serialize)]
    struct Summary {
        tasks: Vec<(u64, u64)>,
    }
    let summary = |tasks: &[(u64, u64)]| -> Option<BatchSummary> {
        Some(codec::decode(&codec::encode(&Summary { tasks: tasks.into() })).unwrap())
    };
    in_time(async {
        let cluster = Cluster::with_config(NO_EXPIRY, 0);
        let (id, _host, _link, mut master) = play_master(&cluster, empty_array()).await;
        // The manager searches 1,024 batches at a time.
        let mut summaries = vec![summary(&[(1, 4)]); 1030];
        summaries[1] = None;
        summaries[3] = summary(&[(1, 4); creel_model::bounds::SUMMARY_RANGES + 1]);
        summaries[1023..1025].fill(summary(&[(1, 2), (5, 5)]));
        for (offset, summary) in (0..).zip(summaries) {
            let batch = Batch { page: Content::default(), tally: Tally::default(), summary };
            master.send(FromMaster::Append { offset, batch }).await;
        }
        master.next(|message| matches!(message, ToMaster::Appended(1030)).then_some(())).await;

        let (app, only) = (id.parse().unwrap(), Some(Lookup::Task(5)));
        let manager = connect(&cluster.profile());
        let watch = Watch { app, journal: Some(0), only, follow: false };
        let (_, mut stream) = manager.open(watch).await.unwrap();
        let mut offsets = Vec::new();
        while let Update::Batch(batch) = stream.reader.receive().await.unwrap() {
            offsets.push(batch.offset);
        }
        assert_eq!(offsets, [1, 3, 1023, 1024]);
    });
}

/// Runs `creel fetch`, checks that it wrote nothing outside [`INTO`], and lists what is inside.
#[track_caller]
fn fetch(machine: &Workstation, id: &str, option: &str) -> (Ran, Vec<String>) {
    let ran = machine.creel(&["fetch", id, option, "--into", INTO]).run();
    let mut inside = Vec::new();
    for file in files_under(&machine.path("")) {
        let Ok(below) = file.strip_prefix(machine.path(INTO)) else {
            panic!("{} was written", file.display());
        };
        inside.push(below.display().to_string());
    }
    inside.sort();
    (ran, inside)
}

#[test]
fn a_journal_chooses_neither_a_streams_file_nor_an_undeclared_output() {
    in_time(async {
        let page = forged_page(Outcome::default(), "undeclared");
        let (cluster, id) = with_journal(one_task(""), page).await;
        let (ran, files) = fetch(&cluster, &id, "--partial");
        ran.exits(0);
        assert_eq!(files, ["item.txt"]);
    });
}

#[test]
fn an_output_in_a_journal_cannot_climb_out_of_the_destination() {
    in_time(async {
        for (option, outcome) in [("--partial", Outcome::default()), ("--failed", failure())] {
            let page = forged_page(outcome, "out/../../../stray");
            let (cluster, id) = with_journal(one_task(""), page).await;
            fetch(&cluster, &id, option).0.exits(125).says("is not a path inside");
        }
    });
}

#[test]
fn a_steps_name_cannot_lead_failed_tasks_out_of_the_destination() {
    in_time(async {
        let page = forged_page(failure(), "out");
        let (cluster, id) = with_journal(one_task("../stray"), page.clone()).await;
        fetch(&cluster, &id, "--failed").0.exits(125).says("is not a path inside");

        let elsewhere = tempfile::tempdir().unwrap();
        let absolute = elsewhere.path().to_str().unwrap();
        let (cluster, id) = with_journal(one_task(absolute), page).await;
        let (ran, files) = fetch(&cluster, &id, "--failed");
        ran.exits(0);
        let folder = format!("{}/{}", &absolute[1..], u64::MAX);
        assert_eq!(files, ["out", "stderr", "stdout"].map(|name| format!("{folder}/{name}")));
        assert!(files_under(elsewhere.path()).is_empty());
    });
}

#[test]
fn an_index_in_a_journal_cannot_lead_failed_tasks_through_a_link() {
    in_time(async {
        let (cluster, id) = with_journal(one_task(""), forged_page(failure(), "out")).await;
        fs::create_dir_all(cluster.path(INTO)).unwrap();
        cluster.link(&format!("{INTO}/{}", u64::MAX), "..");
        fetch(&cluster, &id, "--failed").0.exits(125).says("leads out of the folder");
    });
}

#[test]
fn a_manager_that_is_killed_as_soon_as_it_has_joined_still_has_its_vote() {
    let cluster = Cluster::with_config(SHARED_FOLDER, 0);
    let mut joiner = cluster.new_manager();
    joiner.launch(&["--join", &cluster.invite(&["manager"])]);
    let process = joiner.process();
    // The kernel ends the tracing when the thread that traces ends, even by a panic.
    thread::scope(|scope| {
        scope.spawn(|| kill_when_ready_on_a_slow_disk(process));
    });
    joiner.ended().exits(-libc::SIGKILL);
    // It has no ticket this time, and would refuse to start if its own state gave it no vote.
    joiner.start(&[]);
    cluster.wait_for_managers(2);
}

/// Delays each system call of the thread that writes a manager's state, so that a write which is
/// only queued when the manager says `ready` is lost.
fn kill_when_ready_on_a_slow_disk(manager: &Process) {
    const DELAY: Duration = Duration::from_millis(3);
    let writer = eventually("the store's thread", || thread_named(manager.pid(), "creel-store"));
    let trace = |request| {
        let null = std::ptr::null_mut::<libc::c_void>();
        // SAFETY: none of the requests below reads or writes memory.
        let result = unsafe { libc::ptrace(request, writer, null, null) };
        assert_eq!(result, 0, "ptrace: {}", std::io::Error::last_os_error());
    };
    trace(libc::PTRACE_SEIZE);
    trace(libc::PTRACE_INTERRUPT);
    // The harness's waits back off, and would see `ready` too late.
    let start = std::time::Instant::now();
    while !manager.stdout().contains(" ready") {
        assert!(start.elapsed() < Duration::from_secs(180), "the manager never became ready");
        // SAFETY: the status may be null.
        if unsafe { libc::waitpid(writer, std::ptr::null_mut(), libc::WNOHANG) } == writer {
            trace(libc::PTRACE_SYSCALL);
        }
        thread::sleep(DELAY);
    }
    manager.signal(Signal::KILL);
}

fn thread_named(process: Pid, name: &str) -> Option<libc::pid_t> {
    let mut threads = fs::read_dir(format!("/proc/{process}/task")).ok()?.flatten();
    let thread = threads.find(|thread| {
        fs::read_to_string(thread.path().join("comm")).is_ok_and(|comm| comm.trim() == name)
    });
    thread?.file_name().to_str()?.parse().ok()
}
