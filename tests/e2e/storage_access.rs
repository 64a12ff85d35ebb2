//! How a manager gets at its blob store, and who else may.

use std::io::{BufRead, BufReader, Write};
use std::{fs, net::TcpListener, os::unix::fs::PermissionsExt, thread};

use crate::harness::*;

/// The headers with which a manager stores a blob, given `settings` under `[storage]` and `env`.
fn request_with(settings: &str, env: &[(&str, &str)]) -> [String; 2] {
    let s3 = FakeS3::start();
    let config = format!("[storage]\nurl = 's3://b/blobs'\n{}{settings}", s3.endpoint());
    let mut cluster = Cluster::unfounded(&config);
    let mut manager = cluster.new_manager();
    FakeS3::give_keys(&mut manager);
    manager.env.extend(env.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    cluster.enlist(manager);
    cluster.guest("submit", "true").ok();
    ["authorization", "x-amz-security-token"].map(|name| s3.bucket().headers[name].clone())
}

#[test]
fn a_session_token_is_sent() {
    let [signature, token] = request_with("", &[("AWS_SESSION_TOKEN", "brief")]);
    assert!(signature.contains("Credential=id/") && token == "brief", "{signature} {token}");
}

/// Plays the instance metadata service on loopback, and returns its URL.
fn fake_metadata_service() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let body = match head[0].split(' ').nth(1).unwrap() {
                "/latest/api/token" => "pass",
                "/latest/meta-data/iam/security-credentials/" => "role",
                _ => {
                    r#"{"AccessKeyId": "roles-id", "SecretAccessKey": "s", "Token": "roles-token",
                        "Expiration": "2999-01-01T00:00:00Z"}"#
                }
            };
            write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}").unwrap();
        }
    });
    url
}

#[test]
fn an_instance_role_is_taken_when_the_operator_asks_for_it() {
    let service = fake_metadata_service();
    let env = [("AWS_EC2_METADATA_SERVICE_ENDPOINT", service.as_str())];
    let [signature, token] = request_with("credentials = 'instance-role'", &env);
    assert!(signature.contains("Credential=roles-id/") && token == "roles-token", "{signature}");
}

#[test]
fn allow_s3_may_not_cover_the_clusters_own_blobs() {
    let s3 = FakeS3::start();
    for prefix in ["s3://b", "s3://b/creel/", "s3://b/creel/blobs/v1/alice"] {
        let storage = format!("[storage]\nurl = 's3://b/creel/blobs'\n{}", s3.endpoint());
        let config = format!("{storage}[queues.default]\nallow-s3 = ['{prefix}']");
        let cluster = Cluster::unfounded(&config);
        let mut manager = cluster.new_manager();
        FakeS3::give_keys(&mut manager);
        manager.launch(&[]);
        manager.ended().exits(125).says("covers the cluster's own blobs");
    }
}

#[test]
fn blobs_are_as_open_as_the_shared_folder_is_to_other_managers() {
    for (folder_mode, file_bits, folder_bits) in [(0o755, 0o000, 0o000), (0o2770, 0o040, 0o070)] {
        let mut cluster = Cluster::unfounded(SHARED_FOLDER);
        let shared = cluster.root().join("blobs");
        fs::create_dir(&shared).unwrap();
        fs::set_permissions(&shared, fs::Permissions::from_mode(folder_mode)).unwrap();
        cluster.add_manager();
        cluster.guest("submit", "true").ok();
        let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode();
        assert_eq!(mode(&shared.join("v1")) & 0o077, folder_bits);
        let blob = files_under(&shared).remove(0);
        assert_eq!(mode(&blob) & file_bits, file_bits);
        assert_eq!(mode(blob.parent().unwrap()) & folder_bits, folder_bits);
    }
}
