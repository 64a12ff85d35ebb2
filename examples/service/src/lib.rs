//! An auxiliary service that keeps a visitors' book for each application on its node. A master is
//! told how many of its containers have been here, and the node's log gets the total at the end.
//!
//! ```sh
//! creel node --dir n1 --service visits=visits.wasm
//! ```

use std::fs;

use exports::creel::service::events::{Application, Container, Guest};

wit_bindgen::generate!({ path: "../../wit/service" });

pub struct Visits;

#[cfg(target_family = "wasm")]
export!(Visits);

/// Each count is a file, named after its application, so it outlives a restart.
fn visits(application: &Application) -> u64 {
    fs::read_to_string(&application.id).ok().and_then(|count| count.parse().ok()).unwrap_or(0)
}

impl Guest for Visits {
    fn resume(applications: Vec<Application>, _: Vec<Container>) {
        for file in fs::read_dir("/").expect("the folder is there").flatten() {
            if applications.iter().all(|application| file.file_name() != *application.id) {
                fs::remove_file(file.path()).ok();
            }
        }
    }

    fn application_started(Application { id, user }: Application) {
        println!("{user}'s {id} has arrived");
    }

    fn container_started(Container { application, .. }: Container) -> Vec<u8> {
        let count = (visits(&application) + 1).to_string();
        fs::write(&application.id, &count).expect("there is room for a count");
        count.into()
    }

    fn container_ended(Container { id, application, .. }: Container) {
        println!("container {id} of {} has gone", application.id);
    }

    fn application_ended(application: Application) {
        println!("{} has left, after {} containers", application.id, visits(&application));
        fs::remove_file(&application.id).ok();
    }
}
