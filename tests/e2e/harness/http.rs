//! Just enough HTTP to say exactly what a test means, wrong headers included.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::{Daemon, Workstation};

#[derive(Clone)]
pub struct Http {
    pub address: String,
    headers: Vec<(String, String)>,
}

pub struct Reply {
    pub status: u16,
    head: String,
    pub body: Vec<u8>,
}

impl Http {
    /// At the URL in a daemon's `ready` line, with no token.
    #[track_caller]
    pub fn to(daemon: &mut Daemon) -> Self {
        let ready = daemon.process().stdout();
        let address = ready.split_once("://").unwrap().1.split([' ', '/']).next().unwrap();
        Self { address: address.into(), headers: Vec::new() }.with("Host", address)
    }

    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut http = self.clone();
        http.headers.retain(|(known, _)| known != name);
        http.headers.push((name.into(), value.into()));
        http
    }

    /// With a new delegation token of the machine's user.
    #[track_caller]
    pub fn by(&self, machine: &Workstation) -> Self {
        let token = machine.creel(&["token", "create"]).ok().word();
        self.with("Authorization", &format!("Bearer {token}"))
    }

    /// Sends a request, and returns the connection with the answer unread.
    pub fn open(&self, method: &str, path: &str, body: &[u8]) -> TcpStream {
        let mut head = format!("{method} {path} HTTP/1.0\r\n");
        let length = ("Content-Length".to_owned(), body.len().to_string());
        let is_given = self.headers.iter().any(|(name, _)| *name == length.0);
        for (name, value) in self.headers.iter().chain((!is_given).then_some(&length)) {
            head += &format!("{name}: {value}\r\n");
        }
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.write_all(&[head.as_bytes(), b"\r\n", body].concat()).unwrap();
        stream
    }

    pub fn send(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Reply {
        let mut bytes = Vec::new();
        self.open(method, path, body.as_ref()).read_to_end(&mut bytes).unwrap();
        let end = bytes.windows(4).position(|four| four == b"\r\n\r\n").unwrap();
        let head = String::from_utf8(bytes[..end].into()).unwrap();
        Reply { status: head[9..12].parse().unwrap(), head, body: bytes.split_off(end + 4) }
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "")
    }

    pub fn send_json(&self, method: &str, path: &str, body: Value) -> Reply {
        self.with("Content-Type", "application/json").send(method, path, body.to_string())
    }
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text());
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.text().contains(words), "no {words:?} in {}", self.text());
        self
    }

    /// `name` is in lower case.
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(self.status < 300, "{}: {}", self.status, self.text());
        serde_json::from_slice(&self.body).unwrap()
    }
}
