//! The memory that this process's control group allows. The kernel kills runners past it.

use std::{fs, path::Path};

/// The lowest limit of the group and those above it, in either version of cgroups.
pub fn memory_limit() -> Option<u64> {
    lowest_limit(&fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

/// Each line of `memberships` is `NUMBER:CONTROLLERS:PATH`. Version 2's names no controller.
fn lowest_limit(memberships: &str, mounts: &Path) -> Option<u64> {
    let limit_in = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (top, file) = match controllers {
            "" => (mounts.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (mounts.join(controllers), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        // In a container, the top may be its own group, under which the named one does not exist.
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        let limits = groups.filter_map(|group| fs::read_to_string(top.join(group).join(file)).ok());
        limits.filter_map(|limit| limit.trim().parse().ok()).min()
    };
    memberships.lines().filter_map(limit_in).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_up_counts_in_both_versions() {
        let mounts = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("a/b/memory.max", "max\n"),
            ("a/memory.max", "1000\n"),
            ("memory/memory.limit_in_bytes", "2000\n"),
            ("memory/c/memory.limit_in_bytes", "9223372036854771712\n"),
        ] {
            let file = mounts.path().join(file);
            fs::create_dir_all(file.parent().unwrap())
                .and_then(|()| fs::write(file, limit))
                .unwrap();
        }
        let limits = ["0::/a/b", "5:cpu:/a\n4:memory:/c", "4:memory:/absent", "0::/"]
            .map(|memberships| lowest_limit(memberships, mounts.path()));
        assert_eq!(limits, [Some(1000), Some(2000), Some(2000), None]);
    }
}
