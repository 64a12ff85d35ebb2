//! Transfers that are abandoned or stall, and what `creel admin usage` says is stored.

use creel_model::wire::blob::{Download, Upload};
use creel_model::{Blob, bounds};
use creel_rpc::Calls;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{wire::*, *};

fn stored(cluster: &Cluster) -> u64 {
    let rows = cluster.json(&["admin", "usage", "--by", "user"]);
    rows.as_array().unwrap().iter().map(|row| row["stored_bytes"].as_u64().unwrap()).sum()
}

fn blob_files(cluster: &Cluster) -> usize {
    files_under(&cluster.managers[0].dir.join("blobs")).len()
}

#[test]
fn stored_bytes_fall_after_rm() {
    let cluster = Cluster::start(1);
    cluster.write("input", vec![1; 1 << 20]);
    cluster.guest("run --input input", "true").ok();
    assert!(stored(&cluster) > 1 << 20);
    cluster.creel(&["rm", &cluster.newest_app()]).ok();
    wait_until("nothing to be stored", || stored(&cluster) == 0 && blob_files(&cluster) == 0);
}

#[test]
fn an_abandoned_upload_is_counted_until_it_is_freed() {
    let cluster = Cluster::with_config("[timing]\nnode-expiry = '2s'", 0);
    in_time(async {
        let (user, bytes) = (connect(&cluster.profile()), vec![1; 100_000]);
        // The second is too large to share a batch with the first.
        let blobs =
            vec![Blob::of(&bytes), Blob { size: bounds::BATCH_BYTES, ..Blob::of(b"never sent") }];
        let (_, mut stream) = user.open(Upload { app: None, blobs }).await.unwrap();
        stream.writer.raw().write_all(&bytes).await.unwrap();
        wait_until("the upload to be counted", || stored(&cluster) == 100_000);

        let table = cluster.creel(&["admin", "usage"]).ok();
        assert!(table.out().lines().nth(1).unwrap().contains("(uploads)"), "{}", table.out());
        assert!(table.out().ends_with("(uploads) stands for uploads that no application names.\n"));
        assert!(!cluster.creel(&["admin", "usage", "--by", "user"]).ok().out().contains("uploads"));
    });
    wait_until("it to be freed", || stored(&cluster) == 0 && blob_files(&cluster) == 0);
}

#[test]
fn stalled_readers_give_way_to_their_users_other_transfers() {
    in_time(async {
        let (cluster, bytes) = (Cluster::start(0), vec![1; 32 << 20]);
        cluster.write("input", &bytes);
        let app = cluster.guest("submit --input input", "true").ok().word().parse().unwrap();
        let (user, blob, mut stalled) = (connect(&cluster.profile()), Blob::of(&bytes), Vec::new());
        for _ in 0..bounds::TRANSFERS_PER_USER {
            stalled.push(user.open(Download { app, blobs: vec![blob] }).await.unwrap());
        }
        cluster.write("other", vec![2; 100_000]);
        cluster.guest("submit --input other", "true").ok();
    });
}

#[test]
fn a_revoked_users_local_stream_is_cut() {
    in_time(async {
        let (cluster, bytes) = (Cluster::start(0), vec![1; 64 << 20]);
        let alice = cluster.user("alice", &[]);
        alice.write("input", &bytes);
        let app = alice.guest("submit --input input", "true").ok().word().parse().unwrap();
        let manager = connect(&alice.profile());
        let mut stream =
            creel_rpc::blob::download(&manager, app, vec![Blob::of(&bytes)]).await.unwrap();
        let connection = manager.connection().await.unwrap();

        cluster.creel(&["admin", "revoke", "user", "alice"]).ok();
        connection.closed().await;
        // A QUIC stream would end with an error, and a Unix socket ends cleanly.
        let read = stream.reader.read_to_end(&mut Vec::new()).await.unwrap();
        assert!(read < bytes.len());
    });
}
