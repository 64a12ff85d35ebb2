//! A daemon's own folder, where it keeps who it is and where it listens.

use std::{
    fs::{self, File, TryLockError},
    io,
    net::{SocketAddr, UdpSocket},
    path::{Path, PathBuf},
};

use creel_model::{Context, Hash, Result, refusal, refuse};

use crate::Credentials;
use creel_auth::Ticket;
use creel_os::create_private_folder;

/// Holds the folder's lock, so that one daemon of each kind uses it at a time.
pub struct DaemonDir {
    dir: PathBuf,
    role: &'static str,
    _lock: File,
}

impl DaemonDir {
    /// `role` is `manager` or `node`.
    pub fn open(dir: &Path, role: &'static str) -> Result<Self> {
        let using = || format!("use the folder {}", dir.display());
        create_private_folder(dir)?;
        let dir = dir.canonicalize().context(using)?;
        let lock = File::create(dir.join(format!("{role}.lock"))).context(using)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => refuse!(
                Invalid,
                "another {role} is running in {}\nhelp: stop it, or give this one its own `--dir`",
                dir.display()
            ),
            locked => locked.context(using).map(|()| Self { dir, role, _lock: lock }),
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn credentials_file(&self) -> PathBuf {
        self.dir.join(format!("{}-key.toml", self.role))
    }

    /// The daemon's credentials, if it has been enrolled. A start-up script may go on passing the
    /// ticket that was used for that, but not one for another cluster. A newer ticket tells a
    /// daemon where its managers have moved to.
    pub fn credentials(&self, ticket: Option<&Ticket>) -> Result<Option<Credentials>> {
        let file = self.credentials_file();
        let mut credentials = file.exists().then(|| Credentials::load(&file)).transpose()?;
        if let (Some(known), Some(Ticket(ticket))) = (&mut credentials, ticket) {
            if Hash::of(&known.authority) != ticket.pin {
                refuse!(
                    Invalid,
                    "{} belongs to another cluster than the ticket does\nhelp: use an empty `--dir`",
                    self.dir.display()
                );
            }
            let new =
                Vec::from_iter(ticket.managers.iter().filter(|at| !known.managers.contains(at)));
            known.managers.extend(new.into_iter().cloned());
        }
        Ok(credentials)
    }

    /// Where the daemon last listened.
    pub fn last_address(&self) -> Option<SocketAddr> {
        fs::read_to_string(self.address_file()).ok()?.trim().parse().ok()
    }

    /// Binds the daemon's socket. Port 0 means the port that it had last, where its peers will
    /// look for it, or else any that is free.
    pub fn bind(&self, address: SocketAddr) -> Result<(UdpSocket, SocketAddr)> {
        let last = self.last_address().filter(|_| address.port() == 0);
        let again = last.and_then(|last| UdpSocket::bind((address.ip(), last.port())).ok());
        let socket = again.map_or_else(|| bind(address), Ok)?;
        let bound = socket.local_addr().context(|| "read the socket's address")?;
        if self.last_address() != Some(bound) {
            let file = self.address_file();
            fs::write(&file, format!("{bound}\n"))
                .context(|| format!("write {}", file.display()))?;
        }
        Ok((socket, bound))
    }

    fn address_file(&self) -> PathBuf {
        self.dir.join(format!("{}.address", self.role))
    }
}

/// Binds a UDP socket, with an error that says what to change.
pub fn bind(address: SocketAddr) -> Result<UdpSocket> {
    UdpSocket::bind(address).map_err(|error| {
        let help = match error.kind() {
            io::ErrorKind::AddrInUse => "stop what uses that port, or pick another with `--listen`",
            _ => "give `--listen` one of this machine's addresses",
        };
        refusal!(Failed, "could not listen on {address}: {error}\nhelp: {help}")
    })
}
