//! The compiler process: a tenant's program in, native code out.

mod imports;

use std::{
    io::{self, Read, Write},
    process::ExitCode,
};

use creel_model::{Context, RefusalKind, Result, clip, refusal, refuse};
use creel_model::{bounds::MESSAGE_BYTES, units::Size, wire::runner::UNRUNNABLE};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use wasmparser::{Parser, Payload, Validator, WasmFeatures};
use wasmtime::{Module, component::Component};

use crate::engine::{AddHostFunctions, WasmEngine};
use crate::{bounds, confine};

const MAGIC: &[u8] = b"\0asm";
const HELP: &str = "help: build it for the target wasm32-wasip1 or wasm32-wasip2";
const LEGACY_EXCEPTIONS: &str = "\
the program uses WebAssembly's legacy exceptions (`try` and `catch`), and Creel runs only the \
standard ones (`try_table`)
help: compile it with `-fwasm-exceptions -mllvm -wasm-use-legacy-eh=false` (Clang) or \
`-sWASM_LEGACY_EXCEPTIONS=0` (Emscripten), or convert it with `wasm-opt --translate-to-exnref`";

/// Runs a compiler process to its end. Call it while the process has one thread.
pub fn run_compiler(add_host_functions: AddHostFunctions) -> ExitCode {
    let Err(refusal) = serve(add_host_functions) else { return ExitCode::SUCCESS };
    eprintln!("{}", refusal.message);
    if refusal.kind == RefusalKind::Invalid { (UNRUNNABLE as u8).into() } else { ExitCode::FAILURE }
}

fn serve(add_host_functions: AddHostFunctions) -> Result<()> {
    let memory = getrlimit(Resource::Data).current.unwrap_or(u64::MAX).min(bounds::COMPILER_MEMORY);
    for (resource, limit) in [(Resource::Data, Some(memory)), (Resource::Core, Some(0))] {
        setrlimit(resource, Rlimit { current: limit, maximum: limit })
            .context(|| "limit the compiler")?;
    }
    confine::compiler().context(|| "confine the compiler")?;

    let mut program = Vec::new();
    let mut input = io::stdin().take(bounds::PROGRAM_BYTES + 1);
    input.read_to_end(&mut program).context(|| "read the program")?;
    if input.limit() == 0 {
        refuse!(Invalid, "the program is larger than the limit of {}", Size(bounds::PROGRAM_BYTES));
    }
    let code = compile(&program, add_host_functions)?;
    let mut output = io::stdout();
    output.write_all(&code).and_then(|()| output.flush()).context(|| "write the compiled program")
}

/// Accepts only WebAssembly, never native code, and only what a runner can start.
fn compile(program: &[u8], add_host_functions: AddHostFunctions) -> Result<Vec<u8>> {
    if !program.starts_with(MAGIC) {
        refuse!(Invalid, "the program is not a WebAssembly file\n{HELP}");
    }
    if has_shared_memory(program) {
        refuse!(Invalid, "the program has a shared memory, and tasks have no threads\n{HELP}");
    }
    let unfit = |what: &str, error: wasmtime::Error| {
        let why = clip(format!("{error:#}"), MESSAGE_BYTES / 2);
        refusal!(Invalid, "the program {what}: {why}\n{HELP}")
    };
    let invalid = |error| match uses_legacy_exceptions(program) {
        true => refusal!(Invalid, "{LEGACY_EXCEPTIONS}"),
        false => unfit("is not valid WebAssembly", error),
    };
    let unlinked = |error| unfit("is not a WASI program that this cluster can run", error);

    let engine = WasmEngine::unpooled(add_host_functions);
    imports::check(&engine, program).map_err(unlinked)?;
    let code = if Parser::is_component(program) {
        let component = Component::from_binary(engine.inner(), program).map_err(invalid)?;
        engine.link_component(&component).map_err(unlinked)?;
        component.serialize()
    } else {
        let module = Module::from_binary(engine.inner(), program).map_err(invalid)?;
        engine.link_module(&module).map_err(unlinked)?;
        module.serialize()
    };
    code.map_err(|error| refusal!(Failed, "could not save the compiled program: {error:#}"))
}

fn uses_legacy_exceptions(program: &[u8]) -> bool {
    let is_valid = |features| Validator::new_with_features(features).validate_all(program).is_ok();
    let all = WasmFeatures::all();
    !is_valid(all.difference(WasmFeatures::LEGACY_EXCEPTIONS)) && is_valid(all)
}

/// Wasmtime would compile a shared memory, and refuse it only when a task starts.
fn has_shared_memory(program: &[u8]) -> bool {
    Parser::new(0).parse_all(program).map_while(Result::ok).any(|payload| match payload {
        Payload::MemorySection(memories) => memories.into_iter().flatten().any(|it| it.shared),
        _ => false,
    })
}
