//! A stand-in for S3 on loopback, for what a real server will not do: hold any key, list a great
//! many at once, and go away when it is told to. It checks no signature.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fmt::Write as _, ops::Bound, thread};

use super::{Daemon, wait_until};

const PAGE: usize = 1000;
const MODIFIED: &str = "2020-01-01T00:00:00Z";

/// It has one bucket, of any name.
pub struct FakeS3 {
    pub address: SocketAddr,
    state: Arc<Mutex<Bucket>>,
}

#[derive(Default)]
pub struct Bucket {
    pub objects: BTreeMap<String, Vec<u8>>,
    /// While this is set, every connection is closed unanswered.
    pub is_away: bool,
    /// The headers of the last request, with their names in lower case.
    pub headers: BTreeMap<String, String>,
    /// While this is set, a download ends after this many bytes.
    pub cut_after: Option<usize>,
    /// While this is set, a download waits after this many bytes.
    pub hold_after: Option<usize>,
    /// The key of each download so far, and the offset at which it began.
    pub reads: Vec<(String, usize)>,
    /// The parts of unfinished uploads, by key and number.
    parts: BTreeMap<String, BTreeMap<u32, Vec<u8>>>,
}

impl FakeS3 {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let s3 = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = s3.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || serve(stream, &state));
            }
        });
        s3
    }

    pub fn bucket(&self) -> MutexGuard<'_, Bucket> {
        self.state.lock().unwrap()
    }

    pub fn put(&self, key: &str, bytes: impl Into<Vec<u8>>) {
        self.bucket().objects.insert(key.into(), bytes.into());
    }

    /// The line under `[storage]` that leads here.
    pub fn endpoint(&self) -> String {
        format!("endpoint = 'http://{}'\n", self.address)
    }

    /// Gives a manager keys, so that it looks for none.
    pub fn give_keys(manager: &mut Daemon) {
        let keys = [
            ("AWS_ACCESS_KEY_ID", "id"),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
            ("NO_PROXY", "127.0.0.1"),
        ];
        manager.env.extend(keys.map(|(name, value)| (name.into(), value.into())));
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<Bucket>) -> io::Result<()> {
    let mut reader = BufReader::new(stream.try_clone()?);
    let lines = (&mut reader).lines().map_while(Result::ok);
    let lines = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let Some((method, rest)) = lines.first().and_then(|line| line.split_once(' ')) else {
        return Ok(());
    };
    let url =
        reqwest::Url::parse(&format!("http://s3{}", rest.split(' ').next().unwrap())).unwrap();
    let headers = lines.iter().filter_map(|line| line.split_once(": "));
    let headers =
        BTreeMap::from_iter(headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())));
    let mut body =
        vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;

    let mut bucket = state.lock().unwrap();
    if bucket.is_away {
        return Ok(());
    }
    bucket.headers = headers;
    let (status, head, body) = bucket.answer(method, &url, body);
    let (cut_after, hold_after) = (bucket.cut_after, bucket.hold_after);
    drop(bucket);
    let length = body.len();
    write!(stream, "HTTP/1.1 {status} -\r\n{head}ETag: \"1\"\r\nContent-Length: {length}\r\n")?;
    write!(stream, "Last-Modified: Wed, 01 Jan 2020 00:00:00 GMT\r\nConnection: close\r\n\r\n")?;
    let sent = if method == "HEAD" { 0 } else { length.min(cut_after.unwrap_or(length)) };
    let (start, rest) = body[..sent].split_at(sent.min(hold_after.unwrap_or(sent)));
    stream.write_all(start)?;
    wait_until("the hold to end", || rest.is_empty() || state.lock().unwrap().hold_after.is_none());
    stream.write_all(rest)
}

impl Bucket {
    /// Returns the status, more headers and the body.
    fn answer(
        &mut self,
        method: &str,
        url: &reqwest::Url,
        body: Vec<u8>,
    ) -> (u16, String, Vec<u8>) {
        let key = url.path()[1..].split_once('/').map_or("", |(_, key)| key);
        let key = reqwest::Url::parse(&format!("http://s3/?key={key}")).unwrap();
        let key = key.query_pairs().next().unwrap().1.into_owned();
        let query = BTreeMap::from_iter(url.query_pairs().into_owned());
        let plain = |status, body: Vec<u8>| (status, String::new(), body);
        match (method, self.objects.get(&key)) {
            ("GET", _) if key.is_empty() => plain(200, self.list(&query).into()),
            ("POST", _) if query.contains_key("uploads") => {
                plain(200, "<Result><UploadId>1</UploadId></Result>".into())
            }
            ("PUT", _) if let Some(number) = query.get("partNumber") => {
                self.parts.entry(key).or_default().insert(number.parse().unwrap(), body);
                plain(200, Vec::new())
            }
            ("POST", _) if query.contains_key("uploadId") => {
                let parts = Vec::from_iter(self.parts.remove(&key).unwrap().into_values());
                self.objects.insert(key, parts.concat());
                plain(200, "<Result><ETag>1</ETag></Result>".into())
            }
            ("PUT", _) => {
                self.objects.insert(key, body);
                plain(200, Vec::new())
            }
            // The only other thing that is posted is a list of objects to delete.
            ("POST", _) => {
                let (text, mut done) = (String::from_utf8(body).unwrap(), String::new());
                for key in text.split("<Key>").skip(1).filter_map(|rest| rest.split('<').next()) {
                    self.objects.remove(key);
                    _ = write!(done, "<Deleted><Key>{key}</Key></Deleted>");
                }
                plain(200, format!("<DeleteResult>{done}</DeleteResult>").into())
            }
            (_, None) => plain(404, Vec::new()),
            (_, Some(object)) => {
                let range =
                    self.headers.get("range").and_then(|it| it["bytes=".len()..].split_once('-'));
                let start = range.map_or(0, |(start, _)| start.parse().unwrap());
                self.reads.extend((method == "GET").then_some((key, start)));
                let Some((_, last)) = range else { return plain(200, object.clone()) };
                let last = last.parse().unwrap_or(usize::MAX).min(object.len() - 1);
                let head = format!("Content-Range: bytes {start}-{last}/{}\r\n", object.len());
                (206, head, object[start..=last].into())
            }
        }
    }

    fn list(&self, query: &BTreeMap<String, String>) -> String {
        let prefix = query.get("prefix").map_or("", String::as_str);
        let start = query.get("continuation-token").map_or(prefix, String::as_str);
        let after = self.objects.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        let mut matching = after.take_while(|(key, _)| key.starts_with(prefix));
        let mut xml = String::new();
        for (key, size) in matching.by_ref().take(PAGE).map(|(key, bytes)| (key, bytes.len())) {
            _ = write!(
                xml,
                "<Contents><Key>{key}</Key><Size>{size}</Size><ETag>\"1\"</ETag>\
                 <LastModified>{MODIFIED}</LastModified></Contents>"
            );
        }
        if let Some((next, _)) = matching.next() {
            _ = write!(xml, "<NextContinuationToken>{next}</NextContinuationToken>");
        }
        format!("<ListBucketResult>{xml}</ListBucketResult>")
    }
}
