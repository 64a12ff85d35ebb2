//! What passes between the Python package and this process, on its standard input and output.
//!
//! A frame is the length of its header (4 bytes) and of its body (8 bytes), big-endian, and then the
//! header, which is JSON, and the body. Both ends come from one wheel, so nothing has a version.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;

use bytes::Bytes;
use creel_model::{Cause, Context, Result};
use serde::{Deserialize, Serialize};

/// The first frame. Its body is the job's standard input.
#[derive(Deserialize)]
pub struct Start {
    pub mode: Mode,
    /// The keys of a job file.
    pub job: toml::Table,
    pub has_stdin: bool,
    /// The process whose end counts as a [`Request::Leave`].
    pub parent: i32,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Run,
    /// On a cluster, the job outlives its caller.
    Submit,
    Executor,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Request {
    /// Its body is the call's standard input. Each module comes with the folder that it is below.
    Call {
        id: u64,
        item: String,
        modules: Vec<(PathBuf, String)>,
    },
    Cancel {
        id: u64,
    },
    /// An executor is to end once its calls have.
    Finish,
    Kill,
    /// The caller reads no more.
    Leave,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Reply {
    Started {
        id: String,
    },
    /// Its body is the standard output and then the standard error.
    Result {
        id: u64,
        producer: &'static str,
        stdout_bytes: u64,
        task: TaskReply,
    },
    Ended {
        exit_code: u8,
        message: String,
        problem: Option<String>,
    },
    Error {
        message: String,
    },
}

/// The fields of the package's `Result`.
#[derive(Serialize)]
pub struct TaskReply {
    pub returncode: u8,
    pub cause: Option<Cause>,
    pub message: Option<String>,
    pub fuel: u64,
    pub seconds: f64,
    pub peak_memory: u64,
    pub step: String,
    pub index: u64,
    pub item: String,
    pub values: Vec<(String, String)>,
    pub cached: bool,
}

pub struct FrameReader(BufReader<io::Stdin>);

impl FrameReader {
    pub fn new() -> Self {
        Self(BufReader::new(io::stdin()))
    }

    pub fn next<T: for<'de> Deserialize<'de>>(&mut self) -> Result<(T, Bytes)> {
        let mut read = || {
            let mut lengths = [0; 12];
            self.0.read_exact(&mut lengths)?;
            let mut lengths = &lengths[..];
            let mut header = vec![0; bytes::Buf::get_u32(&mut lengths) as usize];
            let mut body = vec![0; bytes::Buf::get_u64(&mut lengths) as usize];
            self.0.read_exact(&mut header).and_then(|()| self.0.read_exact(&mut body))?;
            io::Result::Ok((serde_json::from_slice(&header)?, body.into()))
        };
        read().context(|| "read a request")
    }
}

/// Writes frames, each as its header and its body. A caller who has gone is no error.
pub fn write(frames: impl IntoIterator<Item = (Reply, Vec<u8>)>) {
    let mut stdout = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let written = frames.into_iter().try_for_each(|(reply, body)| {
        let header = serde_json::to_vec(&reply)?;
        stdout.write_all(&(header.len() as u32).to_be_bytes())?;
        stdout.write_all(&(body.len() as u64).to_be_bytes())?;
        stdout.write_all(&header).and_then(|()| stdout.write_all(&body))
    });
    written.and_then(|()| stdout.flush()).ok();
}
