//! The code that is generated from `wit/`. The crate's `wit` is a link to the repository's, which
//! `cargo package` replaces with a copy.

wit_bindgen::generate!({ path: "wit", additional_derives: [PartialEq, Hash] });
