//! A comparison as a comment on a pull request.

use fatsaw::diff::Report;
use fatsaw::text::{count, show};

use super::contents::{self, Cell, Page, human_size};
use crate::render::shortened;

/// GitHub limits a comment to 65,536 characters. This limit leaves room for text that a CI step
/// adds.
const MOST_BYTES: usize = 60_000;
/// More rows than this cannot fit.
const MOST_ROWS: usize = 2_000;
const LONGEST_NAME: usize = 200;

struct Markdown {
    text: String,
    most_rows: usize,
}

/// Returns the comment. Its tables get fewer than `most_rows` rows if the comment would otherwise
/// be too long.
pub fn comment(report: &Report, most_rows: usize) -> String {
    let mut most_rows = most_rows.min(MOST_ROWS);
    loop {
        let text = with_rows(report, most_rows);
        if text.len() <= MOST_BYTES || most_rows == 0 {
            return text;
        }
        most_rows = most_rows * 3 / 4;
    }
}

fn with_rows(report: &Report, most_rows: usize) -> String {
    let old = code_span(&report.old.path);
    let new = code_span(&report.new.path);
    let mut page = Markdown { text: format!("### GPU code: {old} to {new}\n"), most_rows };
    contents::write(report, &mut page);

    // The reader of a comment does not see standard error.
    let problems = Vec::from_iter(report.old.problems.iter().chain(&report.new.problems));
    let rows = problems.into_iter().map(|problem| [Cell::Name(problem.clone())]);
    page.table("What could not be read", &["PROBLEM"], rows);
    page.text
}

impl Page for Markdown {
    fn paragraph(&mut self, text: &str) {
        self.text += &format!("\n{}\n", text.replace('\n', "  \n").replace("->", "→"));
    }

    fn most_rows(&self) -> usize {
        self.most_rows
    }

    fn draw_table<const N: usize>(
        &mut self,
        heading: &str,
        titles: &'static [&'static str],
        rows: impl Iterator<Item = [Cell; N]>,
        left_out: usize,
    ) {
        self.text += &format!("\n#### {heading}\n\n");
        self.line(titles.iter().map(|title| {
            let (first, rest) = title.trim_start_matches('>').split_at(1);
            first.to_owned() + &rest.to_lowercase()
        }));
        self.line(titles.iter().map(|it| if it.starts_with('>') { "--:" } else { "---" }.into()));

        for row in rows {
            self.line(row.into_iter().map(|cell| match cell {
                Cell::Name(name) => code_span(&name),
                other => other.text(human_size).replace("->", " → "),
            }));
        }
        if left_out > 0 {
            let rows = count(left_out, "more row");
            self.paragraph(&format!("Left out {rows}; `fatsaw diff --json` has all."));
        }
    }
}

impl Markdown {
    fn line(&mut self, cells: impl Iterator<Item = String>) {
        self.text += &format!("| {} |\n", Vec::from_iter(cells).join(" | "));
    }
}

/// Returns `name` as a code span. Backslash escapes would not be enough: GitHub makes links of
/// `@name` and `#1` anywhere but in code. Inside a span only a backtick, or a bar that ends the
/// table's cell, has a meaning.
fn code_span(name: &str) -> String {
    if name.is_empty() {
        return String::new();
    }
    let text = shortened(&show(name), LONGEST_NAME).replace('`', r"\x60").replace(r"\|", r"\x5c|");
    format!("`{}`", text.replace('|', r"\|"))
}
