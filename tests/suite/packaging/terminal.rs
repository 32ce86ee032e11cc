//! Tables on a terminal of a known width.

use crate::support::*;

const ARCHIVE: &str = "a-folder-with-a-long-name-for-the-install-tree/and-another-one-below-it/\
                       libalpha.a";

fn on_terminal(sandbox: &Sandbox, columns: usize, arguments: &str) -> String {
    let line = format!("stty cols {columns} rows 24; \"$BINARY\" {arguments}");
    sandbox.shell_on_terminal(&line).env("NO_COLOR", "1").succeeds().text()
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn tables_fit_a_terminal_and_a_pipe_gets_whole_names() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.write(ARCHIVE, sandbox.read("libalpha.a"));
    let whole_name = format!("{ARCHIVE}(alpha_kernel.o)");
    for view in ["", "--uri", "--sections", "--symbols", "--by member"] {
        let arguments = format!("list {view} {ARCHIVE}");
        for columns in [60, 80, 120] {
            let table = on_terminal(&sandbox, columns, &arguments);
            assert!(table.lines().all(|line| line.chars().count() <= columns), "{table}");
            assert_mentions(&table, &["a-folder-", "kernel.o)"]);
        }
        assert_mentions(&on_terminal(&sandbox, 80, &format!("{arguments} | cat")), &[&whole_name]);
    }

    // Each image still has one line, with all that is no name in full.
    let table = on_terminal(&sandbox, 80, &format!("list {ARCHIVE}"));
    let is_row = |line: &&str| line.contains("gfx90a:xnack+") && line.contains("KiB");
    assert_eq!(table.lines().filter(is_row).count(), 2, "{table}");
    assert_mentions(&table, &["COMPRESSION", "COV", "…"]);
}
