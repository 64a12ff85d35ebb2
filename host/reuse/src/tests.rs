use std::collections::HashSet;
use std::fs::{self, File as OpenFile};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use creel_model::*;
use futures::executor::block_on;

use super::{ReadPage, ResultFolder, TemplateKey, first_batch, fits};

/// The pages that are blobs.
struct Pages(Vec<Bytes>);

impl ReadPage for Pages {
    async fn read_page(&self, page: Blob, _: Visibility) -> Result<Bytes> {
        let found = self.0.iter().find(|bytes| Blob::of(bytes) == page);
        found.cloned().ok_or_else(|| refusal!(Denied, "no such page"))
    }
}

fn inline(text: &str) -> Content {
    Content::Inline(text.to_owned().into())
}

fn file(path: &str, text: &str) -> File {
    let source = Source::File(inline(text));
    File { path: path.parse().unwrap(), source, visibility: Visibility::Private }
}

/// Packs a page in which each file holds its own name, and a name that ends in `/` is a folder's.
fn page(names: &[&str]) -> Bytes {
    let entry = |name: &&str| FolderEntry {
        path: name.parse().unwrap(),
        content: (!name.ends_with('/')).then(|| inline(name)),
    };
    codec::pack(&Vec::from_iter(names.iter().map(entry)))
}

fn folder(path: &str, pages: &[&[&str]]) -> File {
    let pages = pages.iter().map(|names| Content::Inline(page(names)));
    File { source: Source::Folder(pages.collect()), ..file(path, "") }
}

fn program(name: &str, code: &str) -> Program {
    let code = Code::Blob(Blob::of(code.as_bytes()));
    Program { name: name.into(), code, visibility: Visibility::Private }
}

/// The key of a task, after `edit` has changed its template and its own invocation.
fn key(edit: impl FnOnce(&mut Template, &mut Invocation)) -> Result<ResultKey> {
    let mut template = Template::of(program("p", "code"));
    let mut own = Invocation::default();
    edit(&mut template, &mut own);
    let pages = Pages(vec![page(&["a", "b"])]);
    let shared = block_on(TemplateKey::new(&template, &[], |at| at != "shut:1", &pages))?;
    Ok(block_on(shared.task(&own, &pages))?.key)
}

fn key_of_inputs(shared: &[File], own: &[File]) -> Result<ResultKey> {
    key(|template, task| (template.invocation.inputs, task.inputs) = (shared.into(), own.into()))
}

fn object(etag: Option<&str>) -> Option<Box<Feed>> {
    let object = Object { url: "s3://b/k".into(), size: 9, etag: etag.map(String::from) };
    Some(Feed::Object(object, 0..9).into())
}

fn merge(partition: u32, node: &str, ids: &[KeptId]) -> Option<Box<Feed>> {
    Some(Feed::Merge { partition, outputs: vec![(node.parse().unwrap(), ids.into())] }.into())
}

fn keep(partitions: u32, boundary: Option<&'static str>, args: Option<&[&str]>) -> Box<Shuffle> {
    let words = |args: &[&str]| args.iter().map(|arg| arg.to_string()).collect();
    let combiner = args.map(|args| (program("c", "combiner"), words(args)));
    Shuffle::Keep(Keep { partitions, boundaries: boundary.map(|it| vec![it.into()]), combiner })
        .into()
}

#[test]
fn all_that_a_task_can_see_changes_its_key() {
    fn split_file(name: &str) -> TaskExtras {
        let lines = FileLines::InSplit { bytes: 1, starts_file: true };
        TaskExtras { files: vec![SplitFile { name: name.into(), lines }], ..Default::default() }
    }
    let edits: &[fn(&mut Template, &mut Invocation)] = &[
        |_, _| (),
        |it, _| it.program = program("q", "code"),
        |it, _| it.program = program("p", "other"),
        |it, _| it.ok_exit = vec![0, 1],
        |it, _| it.allow_net = vec!["open:1".into()],
        |it, _| it.whole_outputs = true,
        |it, _| it.stdin_on_demand = true,
        |it, _| it.shuffle = Some(Shuffle::Sample(1).into()),
        |it, _| it.shuffle = Some(keep(1, None, None)),
        |it, _| it.shuffle = Some(keep(2, None, None)),
        |it, _| it.shuffle = Some(keep(2, Some("m"), None)),
        |it, _| it.shuffle = Some(keep(2, None, Some(&[]))),
        |it, _| it.shuffle = Some(keep(2, None, Some(&["x"]))),
        |_, it| it.args = vec!["ab".into()],
        |_, it| it.args = vec!["a".into(), "b".into()],
        |_, it| it.env = vec![("a".into(), "b".into())],
        |_, it| it.env = vec![("a".into(), "c".into())],
        |_, it| it.inputs = vec![file("a", "b")],
        |_, it| it.inputs = vec![file("a", "c")],
        |_, it| it.inputs = vec![file("c", "b")],
        |_, it| it.inputs = vec![folder("a", &[])],
        |_, it| it.inputs = vec![folder("a", &[&["empty/"]])],
        |_, it| it.outputs = vec!["a".parse().unwrap()],
        |_, it| it.stdin = Some(inline("b")),
        |_, it| it.mode.skip_header = true,
        |_, it| it.mode.order.numeric = true,
        |_, it| it.mode.order.reverse = true,
        |_, it| it.feed = object(Some("1")),
        |_, it| it.feed = object(Some("2")),
        |_, it| it.feed = merge(0, "n", &[1 << KEPT_SERIAL_BITS]),
        |_, it| it.feed = merge(1, "n", &[1 << KEPT_SERIAL_BITS]),
        |_, it| it.feed = merge(0, "n", &[2 << KEPT_SERIAL_BITS]),
        |_, it| it.set_extras(split_file("a")),
        |_, it| it.set_extras(split_file("b")),
        |_, it| {
            it.set_extras(TaskExtras {
                program: Some(Ok(program("p", "own"))),
                ..Default::default()
            })
        },
    ];
    let mut keys = HashSet::new();
    for (position, edit) in edits.iter().enumerate() {
        assert!(keys.insert(key(edit).unwrap()), "edit {position} gives an earlier one's key");
    }
}

#[test]
fn limits_labels_and_places_do_not_change_a_key() {
    let unseen = key(|template, own| {
        (template.fuel, template.timeout) = (Some(1), Some(Duration::ZERO));
        template.allow_net = vec!["shut:1".into()];
        template.program.visibility = Visibility::Public;
        own.mode.cache = CacheMode::Replace;
        own.stdin = Some(inline(""));
        own.set_extras(TaskExtras { values: vec!["v".into()], ..Default::default() });
    });
    assert_eq!(unseen, key(|_, _| ()));
    let [one, two] = [1, 2].map(|checksum| checksum << KEPT_SERIAL_BITS);
    assert_eq!(
        key(|_, own| own.feed = merge(0, "n1", &[one + 5, two])),
        key(|_, own| own.feed = merge(0, "n2", &[two + 6, one]))
    );
}

#[test]
fn a_key_is_the_same_however_a_task_is_divided_or_packed() {
    let files = Vec::from_iter((0..1000).map(|at| file(&format!("in/{at}"), "text")));
    for at in [0, 1, 999] {
        assert_eq!(key_of_inputs(&files[..at], &files[at..]), key_of_inputs(&files, &[]));
    }
    let variable = |value: &str| vec![(String::from("NAME"), String::from(value))];
    let divided = key(|template, own| {
        (template.invocation.args, own.args) = (vec!["a".into()], vec!["b".into()]);
        (template.invocation.env, own.env) = (variable("old"), variable("new"));
    });
    let whole = key(|_, own| (own.args, own.env) = (vec!["a".into(), "b".into()], variable("new")));
    assert_eq!(divided, whole);

    let stored = Source::Folder(vec![Content::Blob(Blob::of(&page(&["a", "b"])))]);
    let large = File { source: Source::File(Content::Blob(Blob::of(b"b"))), ..file("d/b", "") };
    let expected = key_of_inputs(&[file("d/a", "a"), file("d/b", "b")], &[]);
    for (shared, own) in [
        (vec![folder("d", &[&["b"], &["a"]])], vec![]),
        (vec![File { source: stored, ..file("d", "") }], vec![]),
        (vec![folder("d", &[&["a"]]), file("d/b", "old")], vec![large]),
        (vec![folder("d", &[&["gone"]])], vec![folder("d", &[&["a", "b"]])]),
        (vec![file("d", "gone")], vec![folder("d", &[&["a", "b"]])]),
    ] {
        assert_eq!(key_of_inputs(&shared, &own), expected, "{shared:?} {own:?}");
    }
}

#[test]
fn a_task_that_cannot_be_laid_out_or_pinned_down_has_no_key() {
    assert!(key_of_inputs(&[file("a", "")], &[file("a/b", "")]).is_err());
    assert!(key_of_inputs(&[file("a/b", "")], &[file("a", "")]).is_err());
    assert!(key(|_, own| own.feed = object(None)).is_err());
    assert!(key(|template, _| template.program.code = Code::PerTask).is_err());
}

#[test]
fn a_result_fits_only_limits_that_it_kept_within() {
    let outcome = Outcome { fuel: 5, micros: 6, peak_memory: 7, ..Outcome::default() };
    let mut result = StoredResult { outcome, peak_disk: 8, ..StoredResult::default() };
    let micros = |count| Some(Duration::from_micros(count));
    let exact = ResultLimits { fuel: Some(5), timeout: micros(6), memory: 7, disk: 8 };
    assert!(fits(&result, &exact));
    assert!(!fits(&result, &ResultLimits { fuel: Some(4), ..exact }));
    assert!(!fits(&result, &ResultLimits { timeout: micros(5), ..exact }));
    assert!(!fits(&result, &ResultLimits { memory: 6, ..exact }));
    assert!(!fits(&result, &ResultLimits { disk: 7, ..exact }));
    result.sort_memory = 14;
    assert!(!fits(&result, &exact) && fits(&result, &ResultLimits { memory: 14, ..exact }));
}

#[test]
fn a_reply_ends_at_its_bounds() {
    let blobs = vec![Blob { size: bounds::VERIFIED_BYTES / 2, ..Blob::of(b"") }];
    let large = StoredResult { blobs, ..StoredResult::default() };
    assert_eq!(first_batch(std::iter::repeat(Some(large))).len(), 2);
    assert_eq!(first_batch(std::iter::repeat(None)).len(), bounds::RESULTS_PER_CALL);
}

#[test]
fn a_full_folder_drops_what_was_used_longest_ago() {
    let dir = tempfile::tempdir().unwrap();
    // Each result takes a block of 4 KiB, so the folder holds eight.
    let folder = ResultFolder::new(dir.path().into()).limited_to(32 << 10);
    let result = StoredResult::default();
    let key = |number: u8| Hash([number; 32]);
    let save = |number| {
        folder.reserve(&[(key(number), result.clone())]).unwrap();
        folder.save(&key(number), &result).unwrap();
    };
    for number in 0..8 {
        save(number);
        let saved = OpenFile::open(dir.path().join(format!("{}.result", key(number)))).unwrap();
        saved.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(number.into())).unwrap();
    }
    folder.mark_used(&key(0), &result);
    save(8);
    // One block is freed for the new result, and one more as the spare eighth.
    let left = Vec::from_iter((0..=8).filter(|number| folder.peek(&key(*number)).is_some()));
    assert_eq!(left, [0, 3, 4, 5, 6, 7, 8]);

    let blobs = vec![Blob { size: 1 << 20, ..Blob::of(b"") }];
    assert!(folder.reserve(&[(key(9), StoredResult { blobs, ..result.clone() })]).is_err());
    fs::write(dir.path().join("size"), [0xff; 8]).unwrap();
    save(9);
    assert_eq!(folder.usage(), ResultUsage { results: 7, bytes: 28 << 10 });
}
