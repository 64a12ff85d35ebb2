//! The key of a task: a hash of all that it can see, and all that judges it.
//!
//! The key is over what the task ends up with. It does not depend on how that is divided between a
//! template and a task, on a folder's pages or their order, on whether bytes are inline, or on
//! visibility. Limits are not in it, since they are checked against what a run used.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use bytes::Bytes;
use creel_model::{Blob, Code, Content, Feed, File, FileLines, FolderEntry, Hash, Invocation};
use creel_model::{KEPT_SERIAL_BITS, Keep, Program, Result, ResultKey, SecretName, Shuffle};
use creel_model::{Source, TaskMode, TaskPath, Template, Visibility, bounds, codec, refuse};
use serde::Serialize;

use crate::digest::{Entries, HashedMap};

/// Changing this makes every stored result a miss. Change it whenever a task could see or do
/// something else under the same key, or the file of a kept output changes its format.
const KEY_FORMAT: u32 = 1;

/// Where the pages of input folders are read.
pub trait ReadPage: Sync {
    /// Returns the packed bytes of a page that is a blob.
    fn read_page(
        &self,
        page: Blob,
        visibility: Visibility,
    ) -> impl Future<Output = Result<Bytes>> + Send;
}

/// What the keys of one template's tasks share, hashed once.
pub struct TemplateKey {
    template: Template,
    /// The state of a hasher that has taken the template's settings and arguments.
    prefix: blake3::Hasher,
    shared: HashedMap,
    stdin: Blob,
    blobs: Vec<Blob>,
}

pub struct TaskKey {
    pub key: ResultKey,
    /// The blobs that the task would read, apart from [`TemplateKey::blobs`].
    pub blobs: Vec<Blob>,
}

impl TemplateKey {
    /// `secrets` are the job's, each with its [version](creel_model::SecretValue::version).
    /// `is_allowed` says which of the template's `allow_net` its tasks really may reach.
    pub async fn new(
        template: &Template,
        secrets: &[(SecretName, Hash)],
        is_allowed: impl Fn(&str) -> bool,
        pages: &impl ReadPage,
    ) -> Result<Self> {
        let invocation = &template.invocation;
        let nothing = HashedMap::default();
        let mut view = TaskView::over(&nothing);
        view.add(&[invocation], pages).await?;
        let TaskView { entries, mut blobs, .. } = view;
        let shared = HashedMap::new(entries);

        let mut prefix = blake3::Hasher::new();
        let allowed = template.allow_net.iter().filter(|address| is_allowed(address));
        let allowed = BTreeSet::from_iter(allowed.map(|address| address.to_ascii_lowercase()));
        let ok_exit = BTreeSet::from_iter(&template.ok_exit);
        let secrets = BTreeMap::from_iter(secrets.iter().cloned());
        put(&mut prefix, &(KEY_FORMAT, ok_exit, allowed, secrets, template.whole_outputs));
        match template.shuffle.as_deref() {
            Some(Shuffle::Keep(Keep {
                partitions,
                boundaries,
                combiner: Some((program, args)),
            })) => {
                // A combiner gets the template's files and variables without the task's.
                let seen = shared.hash_with(&Entries::new());
                let program = identify_program(program, &mut blobs)?;
                put(&mut prefix, &("combined", partitions, boundaries, program, args, seen));
            }
            other => put(&mut prefix, &other),
        }
        invocation.args.iter().for_each(|arg| put(&mut prefix, arg));
        let stdin = identify(invocation.stdin.as_ref().unwrap_or(&Content::default()), &mut blobs);
        Ok(Self { template: template.clone(), prefix, shared, stdin, blobs })
    }

    /// The blobs that every task of the template would read, apart from its program.
    pub fn blobs(&self) -> &[Blob] {
        &self.blobs
    }

    /// Returns the key of the task that adds `own` to the template. An error means that the task has
    /// no key, and so always runs.
    ///
    /// If the template has standard input on demand and `own` gives none, this is the key of a run
    /// that never reads it.
    pub async fn task(&self, own: &Invocation, pages: &impl ReadPage) -> Result<TaskKey> {
        let shared = &self.template.invocation;
        // A folder that replaces another input, or is replaced, takes entries out of the map.
        let is_folder = |file: &File| matches!(file.source, Source::Folder(_));
        let replaces_folder = |file: &File| {
            let is_replaced =
                |old: &File| (is_folder(file) || is_folder(old)) && old.path == file.path;
            (file.path.is_root() || self.shared.get(&path_name(file.path.as_str())).is_some())
                && shared.inputs.iter().any(is_replaced)
        };
        let nothing;
        let (base, layers) = if own.inputs.iter().any(replaces_folder) {
            nothing = HashedMap::default();
            (&nothing, &[shared, own][..])
        } else {
            (&self.shared, &[own][..])
        };
        let mut view = TaskView::over(base);
        view.add(layers, pages).await?;
        let TaskView { entries, mut blobs, .. } = view;

        let extras = own.extras.as_deref();
        let program = match extras.and_then(|extras| extras.program.as_ref()) {
            None => identify_program(&self.template.program, &mut blobs)?,
            Some(Ok(program)) => identify_program(program, &mut blobs)?,
            Some(Err(why)) => refuse!(Invalid, "{why}"),
        };
        let stdin = match &own.stdin {
            Some(content) => Some(identify(content, &mut blobs)),
            None => (!self.template.stdin_on_demand).then_some(self.stdin),
        };
        let mode = if own.mode == TaskMode::default() { shared.mode } else { own.mode };

        let mut hasher = self.prefix.clone();
        own.args.iter().for_each(|arg| put(&mut hasher, arg));
        let order = (mode.order.numeric, mode.order.reverse, mode.skip_header);
        put(&mut hasher, &(program, base.hash_with(&entries), stdin, order));
        if let Some(feed) = own.feed.as_deref().or(shared.feed.as_deref()) {
            put_feed(&mut hasher, feed, &mut blobs)?;
        }
        for file in extras.iter().flat_map(|extras| &extras.files) {
            match &file.lines {
                FileLines::InSplit { bytes, starts_file } => {
                    put(&mut hasher, &("in split", &file.name, bytes, starts_file));
                }
                FileLines::Output(content, range) => {
                    put(&mut hasher, &("output", &file.name, identify(content, &mut blobs), range));
                }
            }
        }
        Ok(TaskKey { key: hasher.finalize().into(), blobs })
    }
}

/// Hashes one value. CBOR says where each value ends and what its type is, so two different
/// sequences of values never give the hasher the same bytes.
fn put(hasher: &mut blake3::Hasher, value: &impl Serialize) {
    hasher.update(&codec::encode(value));
}

fn put_feed(hasher: &mut blake3::Hasher, feed: &Feed, blobs: &mut Vec<Blob>) -> Result<()> {
    match feed {
        Feed::Split(split) => put(hasher, &("split", identify(&split.content, blobs))),
        Feed::Object(object, _) if object.etag.is_none() => {
            refuse!(Invalid, "{} has no ETag, so a change to it would not show", object.url)
        }
        Feed::Object(object, range) => put(hasher, &("object", object, range)),
        Feed::Merge { partition, outputs } => {
            let ids = outputs.iter().flat_map(|(_, ids)| ids);
            let mut checksums = Vec::from_iter(ids.map(|id| id >> KEPT_SERIAL_BITS));
            checksums.sort_unstable();
            put(hasher, &("merge", partition, checksums));
        }
    }
    Ok(())
}

/// Returns the hash and size of some content, and adds it to `blobs` if it is one.
fn identify(content: &Content, blobs: &mut Vec<Blob>) -> Blob {
    match content {
        Content::Inline(bytes) => Blob::of(bytes),
        Content::Blob(blob) => *blobs.push_mut(*blob),
    }
}

fn identify_program<'a>(
    program: &'a Program,
    blobs: &mut Vec<Blob>,
) -> Result<(&'a str, Option<Blob>)> {
    match program.code {
        Code::Blob(blob) => Ok((&program.name, Some(*blobs.push_mut(blob)))),
        Code::PassThrough => Ok((&program.name, None)),
        Code::BuiltIn | Code::PerTask => {
            refuse!(Invalid, "{} is not a task's program", program.name)
        }
    }
}

fn entry_name(kind: &[u8; 4], name: &str) -> Hash {
    Hash::of(&[kind, name.as_bytes()].concat())
}

fn path_name(path: &str) -> Hash {
    entry_name(b"path", path)
}

/// The files, folders, variables and declared outputs that a task has on top of `base`.
struct TaskView<'a> {
    base: &'a HashedMap,
    entries: Entries,
    blobs: Vec<Blob>,
}

impl<'a> TaskView<'a> {
    fn over(base: &'a HashedMap) -> Self {
        Self { base, entries: Entries::new(), blobs: Vec::new() }
    }

    /// Adds invocations as a runner lays them out: an input replaces one that an earlier layer has at
    /// the same path, and otherwise folders are merged, with the later of two files counting.
    async fn add(&mut self, layers: &[&Invocation], pages: &impl ReadPage) -> Result<()> {
        for (position, layer) in layers.iter().enumerate() {
            for (name, value) in &layer.env {
                self.entries.insert(entry_name(b"vari", name), Some(Hash::of(value.as_bytes())));
            }
            for output in &layer.outputs {
                self.entries.insert(entry_name(b"outp", output.as_str()), None);
            }
            let mut replaced = HashSet::new();
            for later in &layers[position + 1..] {
                replaced.extend(later.inputs.iter().map(|input| &input.path));
            }
            for input in &layer.inputs {
                if !replaced.contains(&input.path) {
                    self.add_input(input, pages).await?;
                }
            }
        }
        Ok(())
    }

    async fn add_input(&mut self, input: &File, pages: &impl ReadPage) -> Result<()> {
        let listing = match &input.source {
            Source::File(content) => return self.add_path(&input.path, Some(content)),
            Source::Folder(listing) => listing,
        };
        self.add_path(&input.path, None)?;
        for page in listing {
            let packed = match page {
                Content::Inline(packed) => packed.clone(),
                Content::Blob(blob) => pages.read_page(*blob, input.visibility).await?,
            };
            for FolderEntry { path, content } in codec::unpack(&packed)? {
                self.add_path(&input.path.join(&path), content.as_ref())?;
            }
        }
        Ok(())
    }

    /// Adds a file, or with no content a folder, and the folders above it.
    fn add_path(&mut self, path: &TaskPath, content: Option<&Content>) -> Result<()> {
        let mut value = content.map(|content| identify(content, &mut self.blobs).hash);
        let mut path = path.as_str();
        if self.entries.len().max(self.blobs.len()) > bounds::KEYED_NAMES {
            refuse!(Limit, "the task has too many inputs");
        }
        loop {
            let name = path_name(path);
            let old = self.entries.get(&name).or_else(|| self.base.get(&name));
            match (if path.is_empty() { Some(&None) } else { old }, value) {
                (Some(None), None) => return Ok(()),
                (Some(None), Some(_)) | (Some(Some(_)), None) => {
                    refuse!(Invalid, "/{path} would be both a file and a folder for the task")
                }
                _ => self.entries.insert(name, value),
            };
            path = path.rsplit_once('/').map_or("", |(parent, _)| parent);
            value = None;
        }
    }
}
