//! A comparison as tables, for a terminal or a pipe.

use fatsaw::Result;
use fatsaw::diff::Report;
use fatsaw::text::count;

use super::contents::{self, Cell, Page};
use crate::render::{self, Table};

enum PageBlock {
    Text(String),
    Table(Table),
}

struct Terminal {
    blocks: Vec<PageBlock>,
    most_rows: usize,
}

pub fn print(report: &Report, most_rows: usize) -> Result<()> {
    let mut page = Terminal { blocks: Vec::new(), most_rows };
    contents::write(report, &mut page);
    for block in &page.blocks {
        match block {
            PageBlock::Text(text) => render::print(text)?,
            PageBlock::Table(table) => table.print()?,
        }
    }
    Ok(())
}

impl Page for Terminal {
    fn paragraph(&mut self, text: &str) {
        let gap = if self.blocks.is_empty() { "" } else { "\n" };
        self.blocks.push(PageBlock::Text(format!("{gap}{text}\n")));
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
        let mut table = Table::new(titles);
        for row in rows {
            table.row(row.map(|cell| cell.text(render::size)).each_ref().map(String::as_str));
        }

        self.paragraph(&format!("{heading}:"));
        self.blocks.push(PageBlock::Table(table));
        if left_out > 0 {
            let rows = count(left_out, "more row");
            self.blocks.push(PageBlock::Text(format!("Left out {rows}; see --rows.\n")));
        }
    }
}
