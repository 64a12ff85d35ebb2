//! A first look at a program: whether it is WebAssembly, and whether it is a master.

use std::{io::Read, path::Path};

use creel_items::default_place;
use creel_model::{Blob, Code, Context, Program, Result, Visibility, refusal, refuse};
use creel_rpc::blob::BlobSource;
use wasmparser::{Chunk, Parser, Payload};

use super::stager::FileStager;
use crate::local::utf8;

const MASTER_INTERFACE: &str = "creel:cluster/master";

/// Stages the program at `path`. Returns it, and whether it is a master.
pub fn stage_program(
    path: &Path,
    visibility: Visibility,
    stager: &mut FileStager,
) -> Result<(Program, bool)> {
    let shown = path.display();
    let reading = || format!("read {shown}");
    let (mut file, metadata) = stager.open(path)?;
    let mut bytes = Vec::new();
    (&mut file).take(8).read_to_end(&mut bytes).context(reading)?;
    if !Parser::is_core_wasm(&bytes) && !Parser::is_component(&bytes) {
        refuse!(
            Invalid,
            "{shown} is not a WASI program: it is not a WebAssembly binary\n\
             help: build it for WASI, as with `cargo build --target wasm32-wasip2`"
        );
    }
    file.read_to_end(&mut bytes).context(reading)?;
    let master = imports_master(&bytes).ok_or_else(|| {
        refusal!(
            Invalid,
            "{shown} is not a WASI program: it is damaged or cut short\n\
             help: build or copy it again"
        )
    })?;
    let blob = if metadata.is_file() {
        stager.add(Blob::of(&bytes), BlobSource::Path(path.into()))?
    } else {
        stager.blob(bytes.into())?
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy().into();
    Ok((Program { name, code: Code::Blob(blob), visibility }, master))
}

/// Stages the interpreter of the script at `path`, which is one of the task's inputs.
pub fn stage_script(
    path: &Path,
    interpreter: &Path,
    visibility: Visibility,
    stager: &mut FileStager,
) -> Result<Program> {
    let name = default_place(utf8(path)?).into();
    Ok(Program { name, code: Code::Blob(stager.own_file(interpreter)?), visibility })
}

/// Whether a program imports the master's interface. Only the outermost sections are read, and the
/// answer is `None` if they are malformed.
fn imports_master(mut bytes: &[u8]) -> Option<bool> {
    let mut parser = Parser::new(0);
    let mut found = false;
    loop {
        let Chunk::Parsed { mut consumed, payload } = parser.parse(bytes, true).ok()? else {
            return None;
        };
        match payload {
            Payload::ComponentImportSection(imports) => {
                for import in imports {
                    found |= import.ok()?.name.name.split('@').next() == Some(MASTER_INTERFACE);
                }
            }
            Payload::ModuleSection { unchecked_range, .. }
            | Payload::ComponentSection { unchecked_range, .. } => {
                consumed += unchecked_range.len()
            }
            Payload::CodeSectionStart { size, .. } => {
                parser.skip_section();
                consumed += size as usize;
            }
            Payload::End(_) => return Some(found),
            _ => {}
        }
        bytes = bytes.get(consumed..)?;
    }
}
