//! `secret`, which keeps a user's secrets with their cluster, or with no profile on this machine.

use std::io::{self, ErrorKind, IsTerminal, Read};
use std::{fs, path::PathBuf};

use clap::Subcommand;
use creel_client::Client;
use creel_model::wire::user::{ListSecrets, SetSecret};
use creel_model::{Context, Result, SecretName, SecretStatus, SecretValue, bounds, refusal};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};

use crate::{cluster::Profile, runtime::block_on, terminal};

/// Names are parsed after the arguments, so that a usage error does not repeat a value.
#[derive(Subcommand)]
pub enum Secret {
    /// Set a secret to what standard input holds, less a last line end
    Set { name: String },
    /// List your secrets, without their values
    Ls {
        #[arg(long)]
        json: bool,
    },
    /// Remove a secret
    Rm { name: String },
}

impl Secret {
    pub fn run(self, profile: &Profile) -> Result<()> {
        let is_local = profile.file().is_none();
        let change = match self {
            Self::Set { name } => SetSecret { name: name.parse()?, value: Some(read_value()?) },
            Self::Rm { name } => SetSecret { name: name.parse()?, value: None },
            Self::Ls { json } if is_local => return print_list(list_here()?, json),
            Self::Ls { json } => {
                return print_list(
                    block_on(profile.with(async |it| it.call(ListSecrets).await))?,
                    json,
                );
            }
        };
        match is_local {
            true => change_here(change),
            false => block_on(profile.with(async |client| client.call(change).await)),
        }
    }
}

fn print_list(all: Vec<SecretStatus>, json: bool) -> Result<()> {
    if json {
        return terminal::print_json(&Vec::from_iter(
            all.into_iter().map(creel_api::SecretJson::from),
        ));
    }
    let row = |secret: SecretStatus| [secret.name.to_string(), secret.set.to_string()];
    terminal::print_table(["NAME", "SET"], all.into_iter().map(row))
}

fn read_value() -> Result<SecretValue> {
    let (stdin, mut text) = (io::stdin(), String::new());
    let read = if let Ok(shown) = tcgetattr(&stdin)
        && stdin.is_terminal()
    {
        terminal::say("type the value, which is not shown, and press Enter");
        let mut hidden = shown.clone();
        hidden.local_modes.remove(LocalModes::ECHO);
        tcsetattr(&stdin, OptionalActions::Now, &hidden).context(|| "hide the typing")?;
        let read = stdin.read_line(&mut text);
        tcsetattr(&stdin, OptionalActions::Now, &shown).ok();
        read
    } else {
        creel_os::as_utf8(stdin).take(2 * bounds::SECRET_BYTES as u64).read_to_string(&mut text)
    };
    read.context(|| "read the secret")?;
    let line = text.strip_suffix('\n').map(|line| line.strip_suffix('\r').unwrap_or(line));
    line.unwrap_or(&text).to_owned().try_into()
}

/// The private folder that has a file for each secret of embedded runs.
fn folder() -> Result<PathBuf> {
    let missing =
        || refusal!(Invalid, "there is no configuration folder\nhelp: set XDG_CONFIG_HOME");
    Ok(dirs::config_dir().ok_or_else(missing)?.join("creel/secrets"))
}

fn change_here(SetSecret { name, value }: SetSecret) -> Result<()> {
    let path = folder()?.join(name.as_str());
    let Some(value) = value else {
        return match fs::remove_file(path) {
            Err(gone) if gone.kind() == ErrorKind::NotFound => {
                Err(refusal!(NotFound, "you have no secret {name}"))
            }
            removed => removed.context(|| format!("remove the secret {name}")),
        };
    };
    creel_os::create_private_folder(&folder()?)?;
    creel_os::write_private(&path, value.expose().as_bytes())
}

/// Lists the secrets of embedded runs.
pub fn list_here() -> Result<Vec<SecretStatus>> {
    let status = |entry: fs::DirEntry| {
        let name = entry.file_name().to_str()?.parse().ok()?;
        let value = SecretValue::try_from(fs::read_to_string(entry.path()).ok()?).ok()?;
        let set = entry.metadata().ok()?.modified().ok()?.into();
        Some(SecretStatus { name, set, version: value.version() })
    };
    let mut all =
        Vec::from_iter(fs::read_dir(folder()?).into_iter().flatten().flatten().filter_map(status));
    all.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(all)
}

/// Makes an embedded cluster's copies of the named secrets the same as this machine's.
pub async fn copy_to_embedded(client: &Client, names: &[SecretName]) -> Result<()> {
    for name in names {
        match fs::read_to_string(folder()?.join(name.as_str())) {
            Err(gone) if gone.kind() == ErrorKind::NotFound => {
                client.call(SetSecret { name: name.clone(), value: None }).await.ok();
            }
            read => {
                let value = Some(read.context(|| format!("read the secret {name}"))?.try_into()?);
                client.call(SetSecret { name: name.clone(), value }).await?;
            }
        }
    }
    Ok(())
}
