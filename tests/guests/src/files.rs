//! Commands on files, named as in a shell.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Seek, SeekFrom, Write};
use std::{path::Path, time::SystemTime};

use crate::{fill, misbehaving, number, system};

pub fn run(command: &[&str]) -> io::Result<()> {
    match *command {
        ["cat", ref paths @ ..] => paths
            .iter()
            .try_for_each(|path| io::copy(&mut File::open(path)?, &mut io::stdout()).map(drop)),
        ["write", path, text] => fs::write(path, text),
        ["append", path, text] => {
            File::options().append(true).open(path)?.write_all(text.as_bytes())
        }
        ["write-at", path, offset, text] => {
            let mut file = for_writing(path)?;
            file.seek(SeekFrom::Start(number(offset)))?;
            file.write_all(text.as_bytes())
        }
        ["fill", path, bytes] => fill(&mut File::create(path)?, number(bytes)),
        ["scatter", folder, count, bytes] => (0..number::<u64>(count))
            .try_for_each(|name| run(&["fill", &format!("{folder}/{name}"), bytes])),
        ["truncate", path, bytes] => for_writing(path)?.set_len(number(bytes)),
        ["touch", path] => File::open(path)?.set_modified(SystemTime::UNIX_EPOCH),
        ["touch-path", path] => system::touch(path),
        ["cp", from, to] => fs::write(to, fs::read(from)?),
        ["upper", from, to] => {
            let mut bytes = fs::read(from)?;
            bytes.make_ascii_uppercase();
            fs::write(to, bytes)
        }
        ["mv", from, to] => fs::rename(from, to),
        ["ln", from, to] => fs::hard_link(from, to),
        ["symlink", target, path] => system::symlink(target, path),
        ["mkdir", path] => fs::create_dir_all(path),
        ["rm", path] if Path::new(path).is_dir() => fs::remove_dir_all(path),
        ["rm", path] => fs::remove_file(path),
        ["inode", path] => system::inode(path).map(|inode| println!("{inode}")),
        ["tree"] => tree(Path::new("/")),
        _ => misbehaving::run(command),
    }
}

fn for_writing(path: &str) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).open(path)
}

/// Prints every path below `folder`, in order. A folder's path ends in a slash.
fn tree(folder: &Path) -> io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        if entry.file_type()?.is_dir() {
            println!("{}/", entry.path().display());
            tree(&entry.path())?;
        } else {
            println!("{}", entry.path().display());
        }
    }
    Ok(())
}
