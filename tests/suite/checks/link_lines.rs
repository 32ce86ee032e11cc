//! How `explain` reads a link command, judged by running that command.

use super::*;

#[test]
#[ignore = "needs scripts/install-tools"]
fn explain_knows_which_options_link_whose_device_code() {
    let options = [
        "--hip-link",
        "-fgpu-rdc",
        "--hip-link -fgpu-rdc",
        "--offload-link",
        "--offload-new-driver --hip-link -fgpu-rdc",
        "--offload-new-driver --no-offload-new-driver --hip-link -fgpu-rdc",
    ];
    let mut working = 0;
    for (version, archive) in [(22, "libalpha.a"), (19, "new/libalpha.a"), (22, "new/libalpha.a")] {
        let sandbox = Sandbox::with_corpus(version, archive);
        sandbox.run("ar x libalpha.a");
        for options in options {
            let driver = clang(version, &format!("{ONE_TARGET} {options}"));
            let link = Link::new(&sandbox, &driver, "alpha", "alpha_device.o alpha_kernel.o");
            let works = link.command().finish().status == Some(0)
                && sandbox.program().finish().status == Some(0);
            assert_eq!(link.explain().codes().is_empty(), works, "{archive} with {driver}");
            working += usize::from(works);
        }
    }
    assert_eq!(working, 6);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn members_are_pulled_as_the_linker_pulls_them() {
    let sandbox = Sandbox::new();
    let sources = [
        ("first", "void second(); void first_run() { second(); }"),
        ("second", "void third(); void second() { third(); }"),
        ("third", "void third() {}"),
        ("spare", "void spare() {} int main() {}"),
        ("weak", "void spare() __attribute__((weak)); void *kept = spare;"),
    ];
    sources
        .iter()
        .for_each(|(name, source)| sandbox.compile_host("cc -fPIC", &format!("{name}.c"), source));
    sandbox.compile_main("first");
    sandbox.run("mkdir lib");
    sandbox.run("ar qc lib/liba.a first.o third.o spare.o");
    sandbox.run("ar qc lib/libb.a second.o");
    sandbox.run("ar qc lib/libboth.a first.o");
    sandbox.run("cc -shared first.o second.o third.o -o lib/libboth.so");
    let cases: [(&str, &[&str]); 13] = [
        ("-fuse-ld=bfd -L lib -la -lb", &["undefined-symbol"]),
        ("-fuse-ld=gold -la -lb -Llib", &["undefined-symbol"]),
        ("-fuse-ld=mold -Llib -la -lb", &[]),
        ("-fuse-ld=lld -B/usr/lib/llvm-22/bin -Llib -lb -la", &[]),
        ("-Llib -la -lb", &["undefined-symbol?"]),
        ("-Llib -la -lb -l:liba.a", &[]),
        ("-Llib -Wl,--start-group -la -lb -Wl,--end-group", &[]),
        ("-Llib weak.o -la -lb -la", &[]),
        ("-Llib -u spare -la -lb -la", &["duplicate-symbol"]),
        (
            "-Llib -Xlinker --whole-archive -la -Xlinker --no-whole-archive -lb",
            &["duplicate-symbol"],
        ),
        ("-Llib -Wl,--whole-archive -la -Wl,--no-whole-archive,-z,muldefs -lb", &[]),
        ("-Llib -lb -lboth", &[]),
        ("-Llib -lb -Wl,-Bstatic -lboth -Wl,-Bdynamic", &["undefined-symbol?"]),
    ];
    for (options, codes) in cases {
        let line = format!("main.o {options} -o program");
        assert_eq!(
            sandbox.command("cc").args(&line).finish().status == Some(0),
            codes.is_empty(),
            "{line}"
        );
        sandbox.explain(&format!("cc {line}")).finds(codes);
    }
    let report =
        sandbox.explain("mpicxx main.o -lnowhere --unheard-of -l:liba.a -Llib -lb -la").finds(&[]);
    assert_mentions(&report.0["notes"].to_string(), &["-lnowhere", "--unheard-of"]);
    let from_environment =
        sandbox.fatsaw("explain --json main.o -static -lb -lboth").env("LIBRARY_PATH", "lib");
    Report::of(from_environment).finds(&["undefined-symbol?"]);
    sandbox.write("lib/libscript.so", "GROUP ( liba.a libb.a )\n");
    assert_mentions(
        &sandbox.explain("main.o -Llib -lscript").0["notes"].to_string(),
        &["linker script"],
    );
    sandbox.fatsaw("explain main.o absent.o").refuses(&["absent.o"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn explain_knows_which_archives_the_old_driver_sees() {
    let mut working = 0;
    for version in CLANGS {
        for library in ["libalpha.a", "-L. -lalpha", "-Wl,libalpha.a"] {
            let sandbox = Sandbox::with_corpus(version, "libalpha.a");
            sandbox.compile_main("alpha");
            let line = format!(
                "{} main.o {library} -o program",
                rdc_link(version, "--offload-arch=gfx908")
            );
            let works = || {
                let (program, arguments) = line.split_once(' ').unwrap();
                sandbox.command(program).args(arguments).arg(recorder()).finish().status == Some(0)
                    && sandbox.program().finish().status == Some(0)
            };
            let report = sandbox.explain(&line);
            if works() {
                working += 1;
                report.finds(&[]);
            } else {
                assert!(matches!(&report.codes()[..], [code] if !code.ends_with('?')), "{line}");
                sandbox.apply_fixes(&report);
                // Clang 15's own device link fails where it is left with no input.
                assert!(version == 15 || works(), "{line}");
                sandbox.link_and_record("alpha", "libalpha.a");
            }
        }
    }
    assert_eq!(working, 3);
}

#[test]
fn the_commands_that_build_systems_write_can_be_pasted() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.fatsaw("relink libalpha.a -o linked.a").succeeds();
    sandbox.compile_main("alpha");
    sandbox.compile_host("cc", "twin.c", "void twin() {}");
    sandbox.run("ar qc one.a twin.o");
    sandbox.run("ar qc two.a twin.o");
    for line in [
        "ccache c++ main.o linked.a -Wl,--exclude-libs,ALL -Wl,--wrap,malloc -Wl,-R,lib --sysroot / -lstdc++",
        "clang++ --target=x86_64-linux-gnu main.o linked.a",
        "icpx main.o -Wl,--push-state,--whole-archive linked.a -Wl,--pop-state one.a two.a",
    ] {
        sandbox.explain(line).passes_every_check();
    }
    for line in ["c++ main.o linked.a -lnowhere", "c++ main.o more.cpp linked.a"] {
        assert_eq!(sandbox.explain(line).finds(&[]).checks("passed"), NOTHING);
    }
    sandbox
        .explain("c++ main.o linked.a main.o")
        .finds(&["duplicate-symbol"])
        .says(&["main.o is linked twice"]);
    sandbox
        .explain("hipcc -fgpu-rdc --amdgpu-target=gfx942 main.o libalpha.a")
        .finds(&["missing-target"]);
}
