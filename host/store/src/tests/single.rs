//! A sole voter, as the manager uses it.

use std::{fs, os::unix::fs::PermissionsExt};

use creel_model::RefusalKind;
use tempfile::tempdir;

use super::*;
use crate::{COMMIT_BYTES, disk, log::SEGMENT_BYTES, raft::RaftCommand};

#[tokio::test]
async fn changes_are_made_in_order_and_outlive_a_restart() {
    let dir = tempdir().unwrap();
    let store = alone(dir.path()).await.unwrap();
    let (id, first) = (store.id(), store.standing().borrow().leading.unwrap());
    let odd = |key: &[u8]| Change::Put(key.into(), Bytes::new());
    commit(&store, vec![put("a", "1"), put("b/1", ""), put("b0", ""), put("c", "")]).await;
    commit(&store, vec![odd(b"d\xff\x01"), odd(b"e"), odd(b"\xfe"), odd(b"\xff\xff")]).await;
    let mut changes = vec![put("a", "2"), Change::Delete("c".into())];
    changes.extend([&b"b/"[..], b"d\xff", b"\xff"].map(|it| Change::DeletePrefix(it.into())));
    changes.push(put("b/2", ""));
    commit(&store, changes).await;
    store.close().await;
    assert_eq!(store.get(b"a").unwrap_err().kind, RefusalKind::Unavailable);

    let store = alone(dir.path()).await.unwrap();
    assert_eq!(keys(&store), ["a", "b/2", "b0", "e", "\\xfe"]);
    assert_eq!(store.get(b"a").unwrap().unwrap(), "2");
    assert_eq!((store.id(), term(&store).await), (id, first + 1));
}

#[tokio::test]
async fn a_scan_keeps_to_its_range_and_stops_when_told() {
    let dir = tempdir().unwrap();
    let store = alone(dir.path()).await.unwrap();
    commit(&store, ["a", "b", "c", "d", "e"].map(|key| put(key, key)).into()).await;
    let two = |from: &str, to: &str, reverse| {
        let mut seen = Vec::new();
        let visit = |_: &[u8], value: &[u8]| {
            seen.extend(value);
            if seen.len() < 2 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        store.scan(Vec::from(from)..Vec::from(to), reverse, visit).unwrap();
        String::from_utf8(seen).unwrap()
    };
    assert_eq!([two("b", "e", false), two("b", "e", true), two("e", "b", false)], ["bc", "dc", ""]);
}

#[tokio::test]
async fn a_write_from_an_earlier_term_has_no_effect() {
    let dir = tempdir().unwrap();
    let store = alone(dir.path()).await.unwrap();
    let old = term(&store).await;
    store.voter.end_term(old);
    let new = term(&store).await;
    assert!(new > old && store.leads(new) && !store.leads(old));
    let refusal = store.commit(old, vec![put("late", "")]).await.unwrap_err();
    assert_eq!(refusal.kind, RefusalKind::Unavailable);

    // This one was already on its way when its term ended.
    let late = RaftCommand::Write { term: old, changes: vec![put("later", "")].into() };
    store.voter.raft.client_write(late).await.unwrap();
    store.commit(new, vec![put("timely", "")]).await.unwrap();
    assert_eq!(keys(&store), ["timely"]);
}

#[tokio::test]
async fn a_commit_past_the_bound_is_refused_and_the_term_goes_on() {
    let dir = tempdir().unwrap();
    let store = alone(dir.path()).await.unwrap();
    let term = term(&store).await;
    let refusal = store.commit(term, vec![put("a", vec![0; COMMIT_BYTES])]).await.unwrap_err();
    assert_eq!((refusal.kind, store.leads(term)), (RefusalKind::Limit, true));
}

#[tokio::test]
async fn a_sole_voter_records_its_new_address() {
    let dir = tempdir().unwrap();
    alone(dir.path()).await.unwrap().close().await;
    let store = Switch::default().open(dir.path(), "moved", Start::Join).await.unwrap();
    assert_eq!(store.standing().borrow().voters, ["moved"]);
}

#[tokio::test]
async fn a_folder_is_private_and_has_one_user_at_a_time() {
    let parent = tempdir().unwrap();
    let dir = parent.path().join("state");
    let _store = alone(&dir).await.unwrap();
    assert_refused(alone(&dir).await, "another manager is using");
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&dir), mode(&dir.join(disk::FILE))), (0o700, 0o600));
}

#[tokio::test]
async fn disk_use_follows_the_state_and_not_its_history() {
    const VALUE_BYTES: u64 = SEGMENT_BYTES / 20;
    let dir = tempdir().unwrap();
    // No single run fills a segment.
    for _ in 0..20 {
        let store = alone(dir.path()).await.unwrap();
        for _ in 0..15 {
            commit(&store, vec![put("a", vec![1; VALUE_BYTES as usize])]).await;
        }
        store.close().await;
    }
    let size = fs::metadata(dir.path().join(disk::FILE)).unwrap().len();
    assert!(size < 9 * SEGMENT_BYTES, "{size}");
}

#[tokio::test]
async fn a_backup_founds_a_new_cluster_in_a_later_term() {
    let dir = tempdir().unwrap();
    let [old, new, backup] = ["old", "new", "backup"].map(|name| dir.path().join(name));
    let store = alone(&old).await.unwrap();
    commit(&store, vec![put("", "empty key"), put("large", vec![7; 3 << 20])]).await;
    assert_eq!(store.backup(&backup).unwrap(), fs::metadata(&backup).unwrap().len());
    assert_eq!(fs::metadata(&backup).unwrap().permissions().mode() & 0o777, 0o600);
    commit(&store, vec![put("after", "")]).await;
    store.close().await;
    let store = alone(&old).await.unwrap();

    Store::restore(&new, &backup).unwrap();
    assert_refused(Store::restore(&new, &backup), "already holds a manager's state");
    let restored = alone(&new).await.unwrap();
    assert_eq!(keys(&restored), ["", "large"]);
    assert_eq!(restored.get(b"large"), store.get(b"large"));
    assert!(term(&restored).await > term(&store).await);
    assert_eq!(restored.standing().borrow().voters, ["a"]);
}

#[tokio::test]
async fn a_damaged_or_newer_backup_is_refused() {
    let dir = tempdir().unwrap();
    let [old, new, backup] = ["old", "new", "backup"].map(|name| dir.path().join(name));
    let store = alone(&old).await.unwrap();
    commit(&store, vec![put("key", "value")]).await;
    store.backup(&backup).unwrap();
    let whole = fs::read(&backup).unwrap();
    let restore = |bytes: &[u8]| {
        fs::write(&backup, bytes).unwrap();
        Store::restore(&new, &backup)
    };
    let with = |at: usize, byte| [&whole[..at], &[byte], &whole[at + 1..]].concat();

    for at in 0..whole.len() {
        assert_refused(restore(&whole[..at]), "help:");
        assert_refused(restore(&with(at, !whole[at])), "help:");
    }
    assert_refused(restore(&whole[..whole.len() - 1]), "damaged or cut short");
    assert_refused(restore(&with(15, 3)), "has format version 3");
    assert_refused(restore(&[b'x'; 100]), "is not a backup");
    assert!(!new.exists());
}

#[tokio::test]
async fn only_a_write_that_will_take_effect_is_announced_as_durable() {
    let dir = tempdir().unwrap();
    let store = alone(dir.path()).await.unwrap();
    let old = term(&store).await;
    store.voter.end_term(old);
    let new = term(&store).await;
    let mut announced = Vec::new();
    for term in [old, new] {
        store.voter.write(term, vec![put(&term.to_string(), "")], || announced.push(term)).await;
    }
    assert_eq!((announced, keys(&store)), (vec![new], vec![new.to_string()]));
}
