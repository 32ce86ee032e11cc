//! How kernels are spread over pieces, and what `groups` and `--timings` tell the user about that.

use super::*;

fn planned(sandbox: &Sandbox, arguments: &str) -> Vec<Value> {
    elements(&sandbox.fatsaw(&format!("groups {arguments}")).json()["pieces"]).to_vec()
}

fn numbers(pieces: &[Value], field: &str) -> Vec<u64> {
    pieces.iter().map(|piece| piece[field].as_u64().unwrap()).collect()
}

/// `kernels.o`, with a kernel of this many statements for each number.
fn compile_kernels(sandbox: &Sandbox, sizes: impl Iterator<Item = (usize, usize)>) {
    let kernels = sizes.map(|(number, size)| kernel(&format!("k{number}"), &statements(size)));
    sandbox.compile_rdc(19, "kernels.o", &String::from_iter(kernels));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn one_file_is_spread_over_pieces_of_about_equal_size() {
    let sandbox = Sandbox::new();
    compile_kernels(&sandbox, (0..120).map(|number| (number, 10 + number % 7)));
    let pieces = planned(&sandbox, "kernels.o --piece-size 1000");
    assert_eq!(numbers(&pieces, "kernels").iter().sum::<u64>(), 120);
    let sizes = numbers(&pieces, "instructions");
    assert!(sizes.len() > 8 && sizes.iter().all(|size| (333..=1000).contains(size)), "{sizes:?}");

    let report = relink(&sandbox, "kernels.o --piece-size 1000 -o out.a");
    let fields = ["group", "target", "kernels"];
    assert_eq!(rows(&report["pieces"], &fields), rows(&pieces.into(), &fields));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_edit_or_a_new_kernel_leaves_distant_pieces_alone() {
    let sandbox = Sandbox::new();
    let compiled = || {
        let report = relink(&sandbox, "kernels.o --piece-size 700 --cache-dir cache -o out.a");
        elements(&report["pieces"]).iter().filter(|piece| piece["cached"] == false).count()
    };
    let even = || (0..100).map(|number| (2 * number, 12));
    compile_kernels(&sandbox, even());
    assert!(compiled() > 15);

    for changed in [0, 31, 77, 120, 199] {
        let others = even().filter(|&(number, _)| number != changed);
        compile_kernels(&sandbox, sorted(others.chain([(changed, 40)])).into_iter());
        assert!((1..=3).contains(&compiled()), "after a change to k{changed}");
    }
}

/// Twenty kernels of `size` statements, which all call a function of 600.
fn callers_of_one_body(size: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    let head = "__device__ __noinline__ void body(volatile int *data)";
    sandbox.compile_rdc(19, "body.o", &format!("{head} {{ {} }}", statements(600)));
    let kernels = (0..20).map(|it| kernel(&format!("k{it}"), &(statements(size) + "body(data);")));
    sandbox.compile_rdc(19, "kernels.o", &format!("{head}; {}", String::from_iter(kernels)));
    sandbox
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_large_helper_is_copied_only_as_far_as_the_limit_allows() {
    let sandbox = callers_of_one_body(200);
    let report = sandbox.fatsaw("groups kernels.o body.o --piece-size 1").json();
    let pieces = elements(&report["pieces"]);
    let with_kernels = numbers(pieces, "kernels").into_iter().filter(|&count| count > 0).count();
    assert!((2..10).contains(&with_kernels), "{pieces:#?}");
    let total: u64 = numbers(pieces, "instructions").iter().sum();
    assert!(2 * total < 3 * report["groups"][0]["instructions"].as_u64().unwrap());

    let text = sandbox.fatsaw("groups kernels.o body.o --piece-size 1").succeeds().text();
    assert_mentions(
        &text,
        &["largest piece", "body(int volatile*), which is too costly", "change "],
    );
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_large_library_of_small_functions_is_read_once_for_a_few_kernels() {
    let sandbox = Sandbox::new();
    let functions =
        (0..1500).map(|it| format!("__device__ int f{it}(int x) {{ return x * x + {it}; }}"));
    sandbox.compile_rdc(22, "library.o", &String::from_iter(functions));
    for index in 0..4 {
        let source = kernel(&format!("k{index}"), &format!("*data = f{index}(*data);"));
        sandbox.compile_rdc(
            22,
            &format!("{index}.o"),
            &format!("__device__ int f{index}(int); {source}"),
        );
    }
    let commands =
        sandbox.fatsaw("relink -qv 0.o 1.o 2.o 3.o library.o -o out.a").succeeds().stderr;
    assert_eq!(commands.lines().count(), 1, "{commands}");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn groups_names_the_call_that_holds_the_largest_piece_together() {
    let sandbox = Sandbox::new();
    let header =
        "__device__ __noinline__ void dispatch(volatile int *data) { (*(void (**)())data)(); }";
    let callers = (0..4).map(|it| kernel(&format!("k{it}"), &(statements(30) + "dispatch(data);")));
    let source = format!("{header} {}{}", String::from_iter(callers), kernel("free", "*data = 1;"));
    sandbox.compile_rdc(19, "in.o", &source);

    let pieces = planned(&sandbox, "in.o --piece-size 200");
    assert_eq!(numbers(&pieces, "kernels"), [4, 1]);
    let joins = rows(&pieces[0]["joins"], &["reason", "symbol", "from", "to"]);
    assert_eq!(joins, [1, 2, 3].map(|it| format!("function-pointer _Z8dispatchPVi k{it} k0")));
    let text = sandbox.fatsaw("groups in.o --piece-size 200").succeeds().text();
    assert_mentions(
        &text,
        &["5 kernels in 2 pieces", "largest piece: 4 kernels", "dispatch(int volatile*): 3 joins"],
    );
}

#[test]
fn timings_name_each_phase_on_standard_error() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    let finished =
        sandbox.fatsaw("relink -q --timings --piece-size 1 libalpha.a -o out.a").succeeds();
    assert!(finished.stdout.is_empty());
    assert_mentions(
        &finished.stderr,
        &["read objects", "slice pieces", "compile pieces", "verify"],
    );
    for line in finished.stderr.lines() {
        line.split_once(" s  ").unwrap().0.trim().parse::<f64>().unwrap();
    }
}

/// A chain is the worst case for following references: each member needs all later ones.
#[test]
#[ignore = "needs scripts/install-tools"]
fn a_chain_of_ten_thousand_members_is_one_group() {
    const MEMBERS: usize = 10_000;
    let sandbox = Sandbox::new();
    let link =
        "__device__ int fBBBBBB(int); __device__ int fAAAAAA(int x) { return fBBBBBB(x) * x; }";
    sandbox.compile_rdc(16, "link.o", link);
    sandbox.compile_rdc(
        16,
        "top.o",
        &format!("__device__ int f000000(int); {}", kernel("top", "*data = f000000(1);")),
    );

    let template = sandbox.read("link.o");
    let mut archive = b"!<arch>\n".to_vec();
    let places =
        [b"AAAAAA", b"BBBBBB"].map(|it| Vec::from_iter(memchr::memmem::find_iter(&template, it)));
    for index in 0..MEMBERS {
        let mut member = template.clone();
        for (places, number) in places.iter().zip([index, index + 1]) {
            for &at in places {
                member[at..at + 6].copy_from_slice(format!("{number:06}").as_bytes());
            }
        }
        let name = format!("{index}.o/");
        archive.extend(format!("{name:<48}{:<10}`\n", member.len()).bytes());
        archive.extend(member);
    }
    sandbox.write("chain.a", archive);
    let report = sandbox.fatsaw("groups top.o chain.a").json();
    assert_eq!(elements(&report["groups"][0]["members"]).len(), MEMBERS + 1);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_large_constant_table_does_not_keep_its_users_together() {
    let sandbox = Sandbox::new();
    let kernels =
        (0..20).map(|it| kernel(&format!("k{it}"), &(statements(100) + "*data = table[*data];")));
    let values = String::from_iter((0..100_000).map(|value| format!("{value},")));
    sandbox.compile_rdc(
        19,
        "in.o",
        &format!("constexpr int table[] = {{{values}}}; {}", String::from_iter(kernels)),
    );
    assert!(planned(&sandbox, "in.o --piece-size 4000").len() > 2);
}
