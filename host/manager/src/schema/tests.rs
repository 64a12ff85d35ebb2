//! Pins the bytes of every stored record to `fixtures/format-1.txt`.
//!
//! Each line of that file is one row: its key, then its value, with unprintable bytes escaped. A
//! line that changes means that stores written by earlier releases may not open. To add lines for a
//! new table or variant, run these tests with `CREEL_UPDATE_GOLDEN=1` and review the difference.

use std::{collections::BTreeSet, fs};

use creel_model::index::PageSummary;
use creel_model::journal::{Entry, TaskResult};
use creel_model::token::Secret;
use creel_model::{
    Blob, Cause, Code, Delivery, Failure, Feed, File, FolderEntry, Grantee, Invocation, Keep,
    Object, Outcome, Program, Resource, Shuffle, ShuffleStats, Source, Split, Step, Task, TaskName,
    Template, Visibility, Volume, codec,
};
use creel_model::{
    CacheMode, FileLines, LineOrder, Listing, OutputItems, Recipe, SplitFile, SplitSizes, StepRole,
    TaskExtras, TaskMode, TaskText,
};
use serde::de::DeserializeOwned;

use super::*;
use crate::table::Key;

const GOLDEN_FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/format-1.txt");

const HASH: Hash = Hash([b'h'; 32]);
const BLOB: Blob = Blob { hash: HASH, size: 70_000 };
const TIME: Time = Time(1_800_000_000_000);
const MINUTE: Duration = Duration::from_secs(60);
const RESOURCE: Resource = Resource { millicores: 1, memory: 2, disk: 3 };
const USED: Usage = Usage {
    vcore_seconds: 1.0,
    memory_seconds: 2.0,
    master_vcore_seconds: 3.0,
    master_memory_seconds: 4.0,
    fuel: 5,
    stored_bytes: 6,
};

#[derive(Default)]
struct Samples {
    lines: Vec<String>,
    /// The first byte of each row's key, which names its table.
    tables: BTreeSet<u8>,
}

impl Samples {
    fn row<K: Key, V: Serialize + DeserializeOwned>(
        &mut self,
        table: Table<K, V>,
        key: K,
        value: V,
    ) {
        let key = table.key(&key);
        self.tables.insert(key[0]);
        self.value(&key.escape_ascii().to_string(), value);
    }

    /// Adds a value that is stored inside a row or a page, for the variants that no row shows.
    fn value<V: Serialize + DeserializeOwned>(&mut self, label: &str, value: V) {
        let bytes = codec::encode(&value);
        let decoded: V = codec::decode(&bytes).unwrap();
        assert_eq!(codec::encode(&decoded), bytes, "{label} does not read back as it was written");
        self.lines.push(format!("{label} = {}", bytes.escape_ascii()));
    }
}

fn parse<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

fn inline() -> Content {
    Content::Inline("inline".into())
}

fn file() -> File {
    let source = Source::File(Content::Blob(BLOB));
    File { path: parse("in/a"), source, visibility: Visibility::Public }
}

fn program() -> Program {
    Program { name: "p".into(), code: Code::Blob(BLOB), visibility: Visibility::Private }
}

fn acl() -> Acl {
    Acl(vec![Grantee::User(parse("bob")), Grantee::Group(parse("etl")), Grantee::Everyone])
}

fn invocation() -> Invocation {
    let split =
        Split { content: inline(), visibility: Visibility::Application, nodes: vec![parse("n1")] };
    Invocation {
        args: vec!["argument".into()],
        env: vec![("NAME".into(), "value".into())],
        inputs: vec![file()],
        outputs: vec![parse("out")],
        stdin: Some(inline()),
        feed: Some(Box::new(Feed::Split(split))),
        ..Invocation::default()
    }
}

fn job() -> Job {
    let keep = Keep {
        partitions: 2,
        boundaries: Some(vec!["m".into()]),
        combiner: Some((program(), vec!["sum".into()])),
    };
    let template = Template {
        program: program(),
        invocation: invocation(),
        fuel: Some(9),
        timeout: Some(MINUTE),
        ok_exit: vec![0, 1],
        allow_net: vec!["db:5432".into()],
        shuffle: Some(Box::new(Shuffle::Keep(keep))),
        whole_outputs: true,
        stdin_on_demand: true,
    };
    let delivery = Delivery {
        stdout: Some("{}.out".into()),
        stderr: Some("{}.err".into()),
        colsep: Some(",".into()),
        tag: true,
        ..Delivery::default()
    };
    let step = Step {
        name: "step".into(),
        after: vec![0],
        template,
        resource: RESOURCE,
        retries: 1,
        max_fails: Some(2),
        max_running: Some(3),
        pages: vec![inline()],
        summaries: Vec::new(),
        tasks: 4,
        delivery,
        listing: None,
        role: StepRole::Tasks,
    };
    Job {
        name: "job".into(),
        queue: Some(parse("etl/night")),
        priority: -1,
        view: acl(),
        modify: Acl::default(),
        require: vec![parse("gpu")],
        lifetime: Some(MINUTE),
        queue_timeout: Some(MINUTE),
        kind: JobKind::MapReduce,
        master_memory: 5,
        secrets: Vec::new(),
        report: None,
        steps: vec![step],
    }
}

fn attempt() -> Attempt {
    let finish = Some(Finish { exit_code: 3, message: "declared".into() });
    Attempt { container: ContainerId::new(2, 7), node: parse("n1"), finish, hung: true }
}

fn verdict() -> Verdict {
    let ending =
        AppEnding { exit_code: 4, message: "ended".into(), at: TIME, expires: TIME + MINUTE };
    Verdict { state: AppState::Killed, ending }
}

fn app() -> AppRecord {
    let earlier = AttemptStatus {
        number: 1,
        node: parse("n1"),
        started: TIME,
        ended: Some(TIME),
        message: "lost".into(),
    };
    let tally = Tally { succeeded: 4, failed: 5, fuel: 6 };
    AppRecord {
        served: None,
        id: parse("app-5f3a9c01-12"),
        submission: u128::MAX - 1,
        request: Some(HASH),
        retry: Some(8),
        name: "job".into(),
        user: parse("ann"),
        queue: parse("etl/night"),
        kind: JobKind::Tasks,
        priority: -1,
        priority_by_administrator: true,
        view: acl(),
        modify: Acl::default(),
        submitted: TIME,
        opened: TIME,
        started: Some(TIME),
        phase: AppPhase::Stopping(attempt(), verdict()),
        history: vec![earlier],
        failures: vec![TIME],
        crashes: 1,
        tasks: 2,
        tracking: "tracking".into(),
        journal: JournalSummary { batches: 1, size: 2, retried_at: 3, tally },
        bytes: 7,
        usage: USED,
    }
}

fn outcome() -> Outcome {
    let volume = Volume { lines: 1, bytes: 2 };
    let flow = ShuffleStats { read: volume, printed: volume, kept: Some((3, 4)), lost: vec![5] };
    Outcome {
        exit_code: 1,
        failure: Some(Failure { cause: Cause::Exit, message: "failed".into() }),
        stdout: inline(),
        stderr: Content::Blob(BLOB),
        outputs: vec![file()],
        started: 2,
        micros: 3,
        fuel: 4,
        peak_memory: 5,
        flow: Some(Box::new(flow)),
        cached: false,
    }
}

fn blob_record() -> BlobRecord {
    BlobRecord {
        pack: None,
        size: 70_000,
        unnamed_since: Some(TIME),
        results: 0,
        is_charged_to_results: false,
    }
}

fn add_rows(all: &mut Samples) {
    let ann = || parse::<UserName>("ann");
    let id = ClusterId(0x5f3a_9c01);
    let cluster = ClusterRecord { id, authority: "der".into(), authority_key: "pem".into() };
    all.row(CLUSTER, (), cluster);
    all.row(
        SETTINGS,
        (),
        Settings { config: "[queues.etl]".into(), stopped: [parse("etl")].into() },
    );
    let key = SigningKey { generation: 2, secret: Secret([b's'; 32]) };
    all.row(KEYS, (), vec![KeyRecord { key, made: TIME }]);
    all.row(INCARNATION, (), id);
    all.row(LAST_APP, (), 12);

    all.row(APPS, 12, app());
    all.row(JOBS, 12, job());
    all.row(LIVE, 12, ());
    all.row(EXPIRY, (TIME, 12), ());
    all.row(SUBMISSIONS, (ann(), 8), 12);
    all.row(JOURNALS, (12, 3), inline());

    all.row(BLOBS, (ann(), HASH), blob_record());
    all.row(ROOTS, (12, HASH), ann());
    all.row(ACCOUNTS, ann(), Account { apps: 1, bytes: 2 });
    all.row(USAGE, (TIME, (ann(), parse("etl/night"))), USED);

    let offer = NodeOffer {
        rack: parse("r1"),
        labels: vec![parse("gpu")],
        address: parse("127.0.0.1:7000"),
        capacity: RESOURCE,
        allowance: RESOURCE,
    };
    all.row(
        NODES,
        parse("n1"),
        NodeRecord {
            offer,
            service: NodeService::Draining,
            lost: Some(TIME),
            unheard: false,
            pool: None,
        },
    );
    all.row(NODE_KEYS, parse("n1"), HASH);
    let groups = vec![parse::<GroupName>("etl")];
    let delegations = vec![DelegationRecord { hash: HASH, life: MINUTE, expires: TIME }];
    let user =
        UserRecord { groups: groups.clone(), administrator: true, keys: vec![HASH], delegations };
    all.row(USERS, ann(), user);
    let invitee = Invitee::User { name: ann(), groups, administrator: true };
    all.row(TICKETS, HASH, TicketRecord { invitee, uses: 2, expires: TIME });
    all.row(DELEGATIONS, HASH, ann());
}

fn add_pages_and_variants(all: &mut Samples) {
    let name = TaskName { id: 1, index: 2, item: "item".into() };
    all.value("task", Task { name: name.clone(), invocation: invocation() });
    all.value("folder entry", FolderEntry { path: parse("a"), content: Some(inline()) });
    let result = TaskResult { name, attempts: 2, node: parse("n1"), outcome: outcome() };
    let attempt_entry =
        Entry::Attempt { number: 1, node: parse("n1"), outcome: Outcome::default() };
    all.value("entries", vec![Entry::Task(result), Entry::Note("note".into()), attempt_entry]);

    all.value(
        "phases",
        vec![AppPhase::Waiting, AppPhase::Running(attempt()), AppPhase::Settled(verdict())],
    );
    all.value("states", vec![AppState::Succeeded, AppState::Failed]);
    all.value("kinds", vec![JobKind::Program, JobKind::Master]);
    all.value("codes", vec![Code::BuiltIn, Code::PassThrough]);
    all.value("source", Source::Folder(vec![inline()]));
    all.value("shuffle", Shuffle::Sample(1));
    let object = Object { url: "s3://b/k".into(), size: 1, etag: Some("tag".into()) };
    let merge = Feed::Merge { partition: 1, outputs: vec![(parse("n1"), vec![2])] };
    all.value("feeds", vec![Feed::Object(object, 0..1), merge]);
    all.value("services", vec![NodeService::Admitted, NodeService::Excluded]);
    all.value("invitees", vec![Invitee::Node, Invitee::Manager]);
    use Cause::*;
    all.value("limits", vec![Timeout, Memory, Disk, Fuel]);
    all.value("causes", vec![Trap, Killed, Crashes, MissingOutput, Unrunnable, Lost, Error]);
}

fn add_format_2(all: &mut Samples) {
    let name = TaskName { id: 1, index: 2, item: "item".into() };
    let result = TaskResult { name, attempts: 2, node: parse("n1"), outcome: outcome() };
    all.row(SUMMARIES, (12, 3), BatchSummary::of(&[Entry::Task(result)]).unwrap());
    let step = Step::of(Template::of(program()), RESOURCE);
    all.value("step", Step { summaries: vec![PageSummary::new(7)], ..step });
    let secret = SecretRecord { value: String::from("value").try_into().unwrap(), set: TIME };
    all.row(SECRETS, parse("ann"), [(parse("KEY"), secret)].into());
    all.value("job", Job { secrets: vec![parse("KEY")], ..Job::of(JobKind::Program, Vec::new()) });
    add_sweeps_and_pipelines(all);
}

fn add_sweeps_and_pipelines(all: &mut Samples) {
    let text = || String::from("{}");
    let task = TaskText {
        program: Some(text()),
        args: vec![text()],
        env: vec![(text(), text())],
        inputs: vec![(text(), Some(text()))],
        outputs: vec![text()],
        stdin: Some(text()),
    };
    let recipe = Recipe::Items { source: OutputItems::Files(text()), params: vec![text()], task };
    let step = Step {
        listing: Some(Listing { recipe, is_done: true }.into()),
        role: StepRole::Maps,
        delivery: Delivery { unordered: true, names: vec![text()], ..Delivery::default() },
        ..Step::of(Template::of(Program { code: Code::PerTask, ..program() }), RESOURCE)
    };
    all.value("pipeline", Job { report: Some(text()), ..Job::of(JobKind::Tasks, vec![step]) });
    let sizes = SplitSizes { submitted_bytes: 1, split_size: Some(2), reducers: Some(3) };
    all.value("recipes", vec![Recipe::Maps { patterns: vec![text()], sizes }, Recipe::Reduces]);
    all.value("output items", vec![OutputItems::Lines(text()), OutputItems::Rows(text())]);
    all.value("variants", (StepRole::Reduces, CacheMode::Replace));

    let lines =
        [FileLines::InSplit { bytes: 1, starts_file: true }, FileLines::Output(inline(), 0..1)];
    let extras = TaskExtras {
        program_file: "bin/a.wasm".parse().ok(),
        stdin_file: "in.txt".parse().ok(),
        values: vec![text()],
        program: Some(Ok(program())),
        stdout: Some(parse("out")),
        files: lines.map(|lines| SplitFile { name: text(), lines }).into(),
    };
    let order = LineOrder { numeric: true, reverse: true };
    let mode = TaskMode { cache: CacheMode::Reuse, order, skip_header: true };
    all.value("extras", Invocation { mode, extras: Some(extras.into()), ..Invocation::default() });
    all.value("reused", Outcome { cached: true, ..Outcome::default() });
}

fn add_stored_results(all: &mut Samples) {
    let ann = || parse::<UserName>("ann");
    let result = StoredResult {
        sort_memory: 64,
        outcome: outcome(),
        peak_disk: 6,
        blobs: vec![BLOB],
        kept: Some(inline()),
        reads_stdin: true,
    };
    all.row(RESULTS, (ann(), HASH), result);
    all.row(
        RESULT_RECORDS,
        (ann(), HASH),
        ResultRecord { used: TIME, bytes: 1, blobs: vec![HASH] },
    );
    all.row(RESULT_AGES, (ann(), (TIME, HASH)), ());
    all.row(RESULT_ACCOUNTS, ann(), ResultUsage { results: 1, bytes: 2 });
    all.row(BORROWED, (12, HASH), ann());
    all.value("blob", BlobRecord { results: 2, is_charged_to_results: true, ..blob_record() });
}

fn add_pools(all: &mut Samples) {
    let record = PoolNodeRecord {
        pool: parse("batch"),
        stage: PoolNodeStage::Pending(TIME),
        asked: TIME,
        handle: Some("7".into()),
        stop: vec!["scancel".into()],
        command_timeout: MINUTE,
    };
    all.row(POOL_NODES, parse("batch-1"), record);
    all.row(LAST_POOL_NODE, (), 1);
    all.value("stages", vec![PoolNodeStage::Joined, PoolNodeStage::Stopping]);
    all.value("invitee", Invitee::PoolNode(parse("batch-1")));
}

#[test]
fn stored_records_encode_as_they_did_in_format_1() {
    let mut samples = Samples::default();
    add_rows(&mut samples);
    add_pages_and_variants(&mut samples);
    add_format_2(&mut samples);
    add_stored_results(&mut samples);
    add_pools(&mut samples);
    if std::env::var_os("CREEL_UPDATE_GOLDEN").is_some() {
        fs::write(GOLDEN_FILE, samples.lines.join("\n") + "\n").unwrap();
    }
    let golden = fs::read_to_string(GOLDEN_FILE).unwrap();
    for (line, expected) in samples.lines.iter().zip(golden.lines()) {
        assert_eq!(line, expected, "a stored record has changed its encoding");
    }
    assert_eq!(samples.lines.len(), golden.lines().count());
}

#[test]
fn every_table_has_a_prefix_of_its_own_and_a_golden_row() {
    let mut samples = Samples::default();
    add_rows(&mut samples);
    add_format_2(&mut samples);
    add_stored_results(&mut samples);
    add_pools(&mut samples);
    assert_eq!(samples.tables.len(), include_str!("mod.rs").matches("Table::new(").count());
}
