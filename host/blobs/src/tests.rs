//! The same promises, held against a folder and against a real S3 server.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, time::SystemTime};

use creel_model::RefusalKind;
use creel_rpc::{Reader, Stream};
use tempfile::tempdir;
use tokio::io::AsyncWriteExt;

use super::*;

/// More than two parts in any place, and not a whole number of them.
const LARGE: usize = (17 << 20) + 5;

fn user(name: &str) -> UserName {
    name.parse().unwrap()
}

fn noise(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    blake3::Hasher::new().finalize_xof().fill(&mut bytes);
    bytes
}

fn at(url: &str) -> Storage {
    Storage { url: Some(url.into()), ..Storage::default() }
}

fn open(storage: &Storage, env: impl Fn(&str) -> Option<String>) -> Result<Blobs> {
    let backend = Backend::open(storage, Path::new("unused"), &env)?;
    backend.create()?;
    Ok(Blobs::over(backend))
}

async fn put(blobs: &Blobs, owner: &str, blob: Blob, sent: &[u8]) -> Result<()> {
    put_batch(blobs, owner, &[blob], sent).await.map(drop)
}

async fn put_batch(
    blobs: &Blobs,
    owner: &str,
    batch: &[Blob],
    sent: &[u8],
) -> Result<Option<Hash>> {
    let mut reader = Reader::new(std::io::Cursor::new(sent.to_vec()));
    let (pack, commit) = blobs.receive(&user(owner), batch, &mut reader, &|_| Ok(())).await?;
    commit.await.map(|()| pack)
}

async fn get(blobs: &Blobs, owner: &str, blob: Blob) -> Result<Vec<u8>> {
    get_batch(blobs, owner, &[StoredBlob { blob, pack: None }]).await
}

async fn get_batch(blobs: &Blobs, owner: &str, batch: &[StoredBlob]) -> Result<Vec<u8>> {
    Ok(blobs.get(&user(owner), batch).await?.try_collect::<Vec<_>>().await?.concat())
}

async fn listed(blobs: &Blobs) -> Vec<(UserName, Hash)> {
    blobs.list().map_ok(|(owner, hash, _)| (owner, hash)).try_collect().await.unwrap()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let all = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    all.filter(|it| it.file_type().is_file()).map(|it| it.into_path()).collect()
}

async fn until(holds: impl Fn() -> bool) {
    let waiting = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), waiting).await.expect("it never came about");
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let refusal = outcome.err().expect("it was not refused");
    assert!(refusal.message.contains(words), "{refusal}");
}

async fn keeps_its_promises(blobs: &Blobs) {
    blobs.check().await.unwrap();
    let (blobs, neighbour) = (&blobs.within(ClusterId(1)), blobs.within(ClusterId(2)));
    for bytes in [0, 5, 8 << 20, 16 << 20, LARGE].map(noise) {
        let blob = Blob::of(&bytes);
        let forged = Blob { hash: Hash::of(b"other"), ..blob };
        assert_refused(put(blobs, "zoë", forged, &bytes).await, "do not match");
        let longer = Blob { size: blob.size + 1, ..blob };
        assert_refused(put(blobs, "zoë", longer, &bytes).await, "cut short");
        assert_eq!(listed(blobs).await, []);

        for _ in 0..2 {
            put(blobs, "zoë", blob, &bytes).await.unwrap();
        }
        assert!(get(blobs, "zoë", blob).await.unwrap() == bytes);
        assert_eq!(get(blobs, "bob", blob).await.unwrap_err().kind, RefusalKind::NotFound);
        assert_refused(get(blobs, "zoë", longer).await, "bytes, and not");
        assert_eq!(listed(&neighbour).await, []);
        neighbour.delete(&user("zoë"), blob.hash).await.unwrap();
        assert_eq!(listed(blobs).await, [(user("zoë"), blob.hash)]);
        for _ in 0..2 {
            blobs.delete(&user("zoë"), blob.hash).await.unwrap();
        }
        assert_eq!(listed(blobs).await, []);
    }
    packs_keep_their_promises(blobs).await;
}

async fn packs_keep_their_promises(blobs: &Blobs) {
    let (owner, texts) = (&user("zoë"), ["one", "", "three", "four"]);
    let batch = texts.map(|text| Blob::of(text.as_bytes()));
    assert_refused(put_batch(blobs, "zoë", &batch, b"onethreefive").await, "do not match");
    assert_eq!(listed(blobs).await, []);

    let pack = put_batch(blobs, "zoë", &batch, b"onethreefour").await.unwrap();
    assert_eq!(listed(blobs).await, [(user("zoë"), pack.unwrap())]);
    let [one, empty, three, four] = batch.map(|blob| StoredBlob { blob, pack });
    let mixed = [four, one, empty, three, one];
    assert_eq!(get_batch(blobs, "zoë", &mixed).await.unwrap(), b"fouronethreeone");
    assert_eq!(get_batch(blobs, "bob", &[one]).await.unwrap_err().kind, RefusalKind::NotFound);

    // Another manager shortens the pack, so the index that this one has cached goes stale.
    let other = Blobs { packs: Arc::new(Packs::new(blobs.backend.clone())), ..blobs.clone() };
    other.retain(owner, pack.unwrap(), |hash| hash != one.blob.hash).await.unwrap();
    assert_eq!(get_batch(blobs, "zoë", &[three, four]).await.unwrap(), b"threefour");
    assert_eq!(get_batch(blobs, "zoë", &[one]).await.unwrap_err().kind, RefusalKind::NotFound);
    assert!(blobs.has(owner, four).await.unwrap() && !blobs.has(owner, one).await.unwrap());

    blobs.retain(owner, pack.unwrap(), |_| false).await.unwrap();
    assert_eq!(listed(blobs).await, []);
}

#[tokio::test]
async fn a_folder_keeps_the_promises_and_is_private() {
    let dir = tempdir().unwrap();
    let folder = dir.path().join("the blobs");
    let blobs = open(&at(&format!("file://{}", folder.display())), |_| None).unwrap();
    assert_eq!((blobs.is_shared(), blobs.location()), (true, folder.display().to_string()));
    keeps_its_promises(&blobs).await;
    assert_eq!(fs::metadata(folder.join("v1")).unwrap().permissions().mode() & 0o777, 0o700);
    until(|| files(&folder).is_empty()).await;
}

#[tokio::test]
async fn what_a_damaged_pack_has_lost_counts_as_missing() {
    let batch = [b"one", b"two"].map(|text| Blob::of(text));
    for (cut, expected) in [(1, [true, false]), (50, [false, false])] {
        let dir = tempdir().unwrap();
        let blobs = Blobs::open(&Storage::default(), dir.path()).unwrap().within(ClusterId(1));
        let pack = put_batch(&blobs, "ann", &batch, b"onetwo").await.unwrap();
        let file = fs::File::options().write(true).open(&files(dir.path())[0]).unwrap();
        file.set_len(file.metadata().unwrap().len() - cut).unwrap();
        for (blob, expected) in batch.into_iter().zip(expected) {
            assert_eq!(blobs.has(&user("ann"), StoredBlob { blob, pack }).await, Ok(expected));
        }
    }
}

#[tokio::test]
async fn a_cancelled_put_leaves_nothing() {
    let dir = tempdir().unwrap();
    let blobs = Blobs::open(&Storage::default(), dir.path()).unwrap();
    assert!(!blobs.is_shared());
    let (bytes, owner, (mut near, mut far)) = (noise(LARGE), user("ann"), Stream::pair());
    let batch = [Blob::of(&bytes)];
    tokio::select! {
        ended = blobs.receive(&owner, &batch, &mut far.reader, &|_| Ok(())) => panic!("{:?}", ended.err()),
        () = async {
            near.writer.raw().write_all(&bytes[..LARGE / 2]).await.unwrap();
            assert_eq!((files(dir.path()).len(), listed(&blobs).await), (1, vec![]));
        } => {}
    }
    until(|| files(dir.path()).is_empty()).await;
}

#[tokio::test]
async fn only_old_unfinished_files_are_swept() {
    let dir = tempdir().unwrap();
    let blobs = Blobs::open(&Storage::default(), dir.path()).unwrap().within(ClusterId(1));
    put(&blobs, "ann", Blob::of(b"kept"), b"kept").await.unwrap();
    let kept = files(dir.path()).remove(0);
    let [old, young] = [1, 2].map(|n| PathBuf::from(format!("{}#{n}", kept.display())));
    fs::write(&young, "").unwrap();
    for path in [&kept, &old] {
        let file = fs::File::options().create(true).append(true).open(path).unwrap();
        file.set_modified(SystemTime::now() - 2 * ABANDONED_AFTER).unwrap();
    }
    blobs.sweep().await.unwrap();
    assert_eq!(files(dir.path()), [kept, young]);
}

#[test]
fn a_bad_configuration_is_refused_with_its_cause() {
    let keys = |_: &str| Some("key".into());
    for url in ["", "/plain/path", "file://host/path", "s3:///prefix", "gs://b", "s3://b/a#b"] {
        assert_refused(open(&at(url), keys), "is not a valid storage URL");
    }
    assert_refused(open(&at("s3://bucket"), keys), "does not say where");
    let served_at = |endpoint: &str| Storage { endpoint: Some(endpoint.into()), ..at("s3://b") };
    assert_refused(open(&served_at("localhost:1"), keys), "is not a valid S3 endpoint");
    let storage = served_at("http://127.0.0.1:1");
    assert_refused(open(&storage, |_| None), "AWS_ACCESS_KEY_ID is not set");
    let half = |name: &str| Some(name.strip_suffix("ID").unwrap_or_default().into());
    assert_refused(open(&storage, half), "AWS_SECRET_ACCESS_KEY is not set");
}

/// A new prefix in `bucket`, on the server that the suite started.
fn s3(bucket: &str) -> Storage {
    let endpoint = std::env::var("CREEL_TEST_S3_ENDPOINT").expect("run `tests/suites/s3`");
    let url = format!("s3://{bucket}/{}", Hash(creel_os::random()));
    Storage { endpoint: Some(endpoint), ..at(&url) }
}

#[tokio::test]
#[ignore = "needs an S3 server: run `tests/suites/s3`"]
async fn s3_keeps_the_promises() {
    keeps_its_promises(&Blobs::open(&s3("creel"), Path::new("unused")).unwrap()).await;
}

#[tokio::test]
#[ignore = "needs an S3 server: run `tests/suites/s3`"]
async fn s3_with_the_wrong_keys_fails_the_check() {
    let blobs = open(&s3("creel"), |_| Some("wrong".into())).unwrap();
    assert_refused(blobs.check().await, "could not write to the blob store at s3://creel/");
}
