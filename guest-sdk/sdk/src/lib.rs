//! Write a Creel ApplicationMaster in Rust.

wit_bindgen::generate!({ path: "../../wit", additional_derives: [PartialEq] });
