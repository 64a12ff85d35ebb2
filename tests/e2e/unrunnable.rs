//! Programs that cannot run or that run out of memory: what is said, how soon, and what else goes on.

use std::fs;

use crate::harness::*;

fn write_wasm(machine: &Workstation, name: &str, text: &str) {
    machine.write(name, wat::parse_str(text).unwrap());
}

#[test]
fn imports_are_checked_before_any_function_is_compiled() {
    let machine = Workstation::new();
    // Compiling would refuse this function, so an answer about the import shows that none was.
    let invalid = r#"(func (export "_start") i32.add)"#;
    write_wasm(
        &machine,
        "module.wasm",
        &format!(r#"(module (import "env" "odd" (func)) {invalid})"#),
    );
    let component = format!(
        r#"(component (import "no:such/odd" (instance (export "f" (func)))) (core module {invalid}))"#
    );
    write_wasm(&machine, "component.wasm", &component);
    write_wasm(&machine, "library.wasm", "(module (func i32.add))");
    for (program, why) in
        [("module.wasm", "odd"), ("component.wasm", "odd"), ("library.wasm", "a library")]
    {
        machine.creel(&["run", program]).run().exits(125).says("not a WASI program").says(why);
    }
}

#[test]
fn embedded_runs_at_once_compile_a_program_once() {
    let machine = Workstation::new();
    fs::remove_file(machine.cache().join("code")).unwrap();
    let start = |_| machine.guest("run", "true").env("CREEL_LOG", "creel_node=debug").start();
    let runs = [(); 6].map(start).map(|run| run.finish().exits(0));
    let compilations = runs.iter().map(|ran| ran.stderr.matches("compiling app=").count());
    assert_eq!(compilations.sum::<usize>(), 1);
}

#[test]
fn a_step_that_cannot_run_fails_alone() {
    let machine = Workstation::new();
    write_wasm(
        &machine,
        "odd.wasm",
        r#"(module (import "env" "odd" (func)) (func (export "_start")))"#,
    );
    let steps = "
        [steps.bad]
        program = 'odd.wasm'
        [steps.held]
        after = 'bad'
        [steps.slow]
        args = ['sleep', 1]
        [steps.good]
        after = 'slow'
        args = ['echo', 'ran']";
    machine.write("flow.toml", format!("program = {GUEST_P2:?}\n{steps}"));
    let ran = machine.creel(&["run", "flow.toml"]).run().exits(125);
    assert_eq!(ran.says("step bad cannot run").says("step held did not run").out(), "ran\n");
    let failed = machine.json(&["tasks", &machine.newest_app(), "--failed"]);
    assert_eq!((&failed[0]["step"], &failed[0]["cause"]), (&"bad".into(), &"unrunnable".into()));
}

#[test]
fn a_gc_program_is_out_of_memory_only_if_its_heap_is_full() {
    let machine = Workstation::new();
    // It keeps `$kept` arrays of 256 KiB alive, makes many more that it drops, and then ends.
    let program = |kept: u32, ending: &str| {
        format!(
            r#"(module
                (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
                (memory (export "memory") 1)
                (type $bytes (array (mut i8)))
                (type $all (array (mut (ref null $bytes))))
                (func (export "_start") (local $all (ref $all)) (local $made i32)
                    (local.set $all (array.new_default $all (i32.const {kept})))
                    (loop $more
                        (array.set $all (local.get $all)
                            (i32.rem_u (local.get $made) (i32.const {kept}))
                            (array.new_default $bytes (i32.const 262144)))
                        (local.set $made (i32.add (local.get $made) (i32.const 1)))
                        (br_if $more (i32.lt_u (local.get $made) (i32.const 400))))
                    {ending}))"#
        )
    };
    for (kept, ending, code) in
        [(20, "(call $exit (i32.const 3))", 3), (20, "unreachable", 134), (400, "", 137)]
    {
        write_wasm(&machine, "gc.wasm", &program(kept, ending));
        machine.creel(&["run", "--memory", "24MiB", "gc.wasm"]).run().exits(code);
    }
}

#[test]
fn legacy_exceptions_are_named_with_the_flags_that_avoid_them() {
    let machine = Workstation::new();
    write_wasm(&machine, "old.wasm", r#"(module (func (export "_start") try catch_all end))"#);
    machine
        .creel(&["run", "old.wasm"])
        .run()
        .exits(125)
        .says("legacy exceptions")
        .says("-wasm-use-legacy-eh=false");
}
