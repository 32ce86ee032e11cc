//! Tables. A pipe gets every cell whole, and a terminal gets the first layout that fits its width.

use std::borrow::Cow;
use std::io;

use comfy_table::{Attribute, Cell, CellAlignment, presets};
use fatsaw::Result;
use fatsaw::text::show;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::stream::{IS_TERMINAL, TERMINAL_WIDTH, print, wants_colour};

/// No column is shortened below this, so a target id such as `gfx942:sramecc+:xnack-` stays whole.
const LEAST_NAME_WIDTH: usize = 24;
/// Other layouts are tried before a name gets shorter than this.
const GOOD_NAME_WIDTH: usize = 40;
const LEAST_TITLE_WIDTH: usize = 5;
const INDENT: &str = "  ";
const ELLIPSIS: &str = "…";

/// How a table without borders saves room.
#[derive(Clone, Copy)]
struct TableLayout {
    /// The spaces between two columns.
    gap: u16,
    /// The first column becomes a heading above the rows that share its value.
    has_headings: bool,
    /// The last column gets a line of its own below each row.
    has_second_lines: bool,
    /// A title takes no more room than the cells below it need.
    has_short_titles: bool,
}

impl TableLayout {
    const PLAIN: Self =
        Self { gap: 2, has_headings: false, has_second_lines: false, has_short_titles: false };
    const GROUPED: Self = Self { has_headings: true, ..Self::PLAIN };

    /// All layouts, from the easiest to read to the narrowest.
    const ALL: [Self; 8] = [
        Self::PLAIN,
        Self { gap: 1, ..Self::PLAIN },
        Self::GROUPED,
        Self { has_second_lines: true, ..Self::PLAIN },
        Self { has_second_lines: true, ..Self::GROUPED },
        Self { gap: 1, ..Self::GROUPED },
        Self { gap: 1, has_short_titles: true, ..Self::GROUPED },
        Self { gap: 1, has_short_titles: true, has_second_lines: true, ..Self::GROUPED },
    ];

    fn indent(self) -> &'static str {
        if self.has_headings { INDENT } else { "" }
    }
}

#[derive(Clone, Copy)]
struct Column {
    index: usize,
    title: &'static str,
    is_numeric: bool,
    /// The width of the column's widest cell, without the title.
    cell_width: usize,
    /// The width that the column gets on a line.
    width: usize,
}

pub struct Table {
    /// The column titles. A leading `>` marks a column of numbers, which are never shortened.
    titles: &'static [&'static str],
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(titles: &'static [&'static str]) -> Self {
        Self { titles, rows: Vec::new() }
    }

    /// Adds a row. An empty cell shows as `-`, so that scripts can count columns.
    pub fn row<const N: usize>(&mut self, cells: [&str; N]) {
        self.rows.push(
            cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { show(cell) }).into(),
        );
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn print(&self) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        print(if *IS_TERMINAL {
            self.fitted(TERMINAL_WIDTH.unwrap_or(usize::MAX), wants_colour(&io::stdout()))
        } else {
            self.unabridged()
        })
    }

    fn columns(&self) -> Vec<Column> {
        let mut columns = Vec::new();
        for (index, marked_title) in self.titles.iter().enumerate() {
            let title = marked_title.trim_start_matches('>');
            let cell_width = self.rows.iter().map(|row| row[index].width()).max().unwrap_or(0);
            columns.push(Column {
                index,
                title,
                is_numeric: marked_title.starts_with('>'),
                cell_width,
                width: cell_width.max(title.width()),
            });
        }
        columns
    }

    fn fitted(&self, line_width: usize, has_colour: bool) -> String {
        let columns = self.columns();
        let room_in_borders = line_width.saturating_sub(3 * columns.len() + 1);
        if let Some(columns) = narrowed(&columns, room_in_borders, GOOD_NAME_WIDTH) {
            let mut grid = self.grid(&columns, has_colour);
            return format!("{}\n", grid.load_style(presets::UTF8_FULL_CONDENSED));
        }
        for least in [GOOD_NAME_WIDTH, LEAST_NAME_WIDTH] {
            for layout in TableLayout::ALL {
                if let Some(columns) = arranged(&columns, layout, line_width, least) {
                    return self.aligned(&columns, layout, line_width, has_colour);
                }
            }
        }
        self.one_cell_a_line(&columns, line_width)
    }

    /// Formats the table with every cell whole. This avoids comfy-table, which wraps a cell of more
    /// than 65,535 columns, since a script needs each row on one line.
    fn unabridged(&self) -> String {
        let columns = self.columns();
        let titles = Vec::from_iter(columns.iter().map(|column| column.title.to_owned()));
        let gap = " ".repeat(TableLayout::PLAIN.gap.into());
        let mut text = String::new();
        for row in [&titles].into_iter().chain(&self.rows) {
            for (column, cell) in columns.iter().zip(row) {
                let padding = " ".repeat(column.width - cell.width());
                let padded =
                    if column.is_numeric { [&*padding, cell] } else { [&**cell, &padding] };
                text.extend(padded);
                text += &gap;
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
        text
    }

    /// Builds the comfy-table for `columns`. The cells are shortened first, since comfy-table would
    /// drop the end of a name.
    fn grid(&self, columns: &[Column], has_bold_titles: bool) -> comfy_table::Table {
        let emphasis = Vec::from_iter(has_bold_titles.then_some(Attribute::Bold));
        let titles = columns.iter().map(|column| abbreviated(column.title, column.width));
        let mut grid = comfy_table::Table::new();
        grid.set_header(titles.map(|title| Cell::new(title).add_attributes(emphasis.clone())));
        for row in &self.rows {
            grid.add_row(columns.iter().map(|column| shortened(&row[column.index], column.width)));
        }
        for (drawn, column) in grid.column_iter_mut().zip(columns) {
            if column.is_numeric {
                drawn.set_cell_alignment(CellAlignment::Right);
            }
        }
        grid
    }

    /// Formats the table without borders. `columns` are the columns that `layout` leaves side by
    /// side.
    fn aligned(
        &self,
        columns: &[Column],
        layout: TableLayout,
        line_width: usize,
        has_colour: bool,
    ) -> String {
        let mut grid = self.grid(columns, false);
        for column in grid.load_style(presets::NOTHING).column_iter_mut() {
            column.set_padding((0, layout.gap));
        }
        let mut lines = grid.lines().map(|line| [layout.indent(), line.trim_end()].concat());
        let titles = lines.next().unwrap_or_default();
        let mut text =
            if has_colour { format!("\x1b[1m{titles}\x1b[0m\n") } else { format!("{titles}\n") };

        let mut heading = None;
        for (row, line) in self.rows.iter().zip(lines) {
            if layout.has_headings && heading != row.first() {
                heading = row.first();
                text.extend([&*shortened(&row[0], line_width - 1), ":\n"]);
            }
            text.extend([&line, "\n"]);
            if layout.has_second_lines {
                let room = line_width.saturating_sub(layout.indent().len() + INDENT.len());
                text.extend([layout.indent(), INDENT, &shortened(&row[row.len() - 1], room), "\n"]);
            }
        }
        text
    }

    /// Puts each cell on a line of its own, as the last resort. A number that is too wide even for
    /// this is left for the terminal to wrap.
    fn one_cell_a_line(&self, columns: &[Column], line_width: usize) -> String {
        let title_width = columns.iter().map(|column| column.title.width()).max().unwrap_or(0);
        let room = line_width.saturating_sub(title_width + 1);
        let mut records = Vec::new();
        for row in &self.rows {
            let mut record = String::new();
            for (column, cell) in columns.iter().zip(row) {
                let cell = if column.is_numeric { cell.into() } else { shortened(cell, room) };
                record += &format!("{:title_width$} {cell}\n", column.title);
            }
            records.push(record);
        }
        records.join("\n")
    }
}

/// Returns the columns that `layout` leaves side by side, if they fit in `line_width`.
fn arranged(
    all: &[Column],
    layout: TableLayout,
    line_width: usize,
    least: usize,
) -> Option<Vec<Column>> {
    let mut columns = all.to_vec();
    if layout.has_second_lines {
        columns.pop_if(|last| !last.is_numeric && last.width > LEAST_NAME_WIDTH)?;
    }
    if layout.has_headings {
        if columns.first()?.is_numeric {
            return None;
        }
        columns.remove(0);
    }
    if layout.has_short_titles {
        for column in &mut columns {
            column.width = column.width.min(column.cell_width.max(LEAST_TITLE_WIDTH));
        }
    }
    let spaces = layout.indent().len() + usize::from(layout.gap) * columns.len().checked_sub(1)?;
    narrowed(&columns, line_width.checked_sub(spaces)?, least)
}

/// Narrows the widest columns of names until all fit in `room`, but none below `least`.
fn narrowed(columns: &[Column], room: usize, least: usize) -> Option<Vec<Column>> {
    let widest = columns.iter().map(|column| column.width).max()?;
    for limit in (least..=widest.min(room).max(least)).rev() {
        let mut narrower = columns.to_vec();
        for column in narrower.iter_mut().filter(|column| !column.is_numeric) {
            column.width = column.width.min(limit);
        }
        if narrower.iter().map(|column| column.width).sum::<usize>() <= room {
            return Some(narrower);
        }
    }
    None
}

/// Drops the middle of `name`, since both ends of a path or a C++ name tell it from others.
pub fn shortened(name: &str, width: usize) -> Cow<'_, str> {
    if name.width() <= width {
        return name.into();
    }
    let room = width.saturating_sub(ELLIPSIS.width());
    let (mut start, after) = name.split_at(bytes_that_fit(name.graphemes(true), room / 2));
    let end_size = bytes_that_fit(name.graphemes(true).rev(), room.saturating_sub(start.width()));
    let (before, mut end) = name.split_at(name.len() - end_size);

    // A part of a number, such as the offset in a URI, would read as another number.
    if after.starts_with(is_digit) {
        start = start.trim_end_matches(is_digit);
    }
    if before.ends_with(is_digit) {
        end = end.trim_start_matches(is_digit);
    }
    [start, ELLIPSIS, end].concat().into()
}

fn is_digit(character: char) -> bool {
    character.is_ascii_digit()
}

fn abbreviated(title: &str, width: usize) -> Cow<'_, str> {
    if title.width() <= width {
        return title.into();
    }
    let size = bytes_that_fit(title.graphemes(true), width.saturating_sub(ELLIPSIS.width()));
    [&title[..size], ELLIPSIS].concat().into()
}

fn bytes_that_fit<'t>(graphemes: impl Iterator<Item = &'t str>, mut room: usize) -> usize {
    let mut size = 0;
    for grapheme in graphemes {
        let Some(left) = room.checked_sub(grapheme.width()) else { break };
        room = left;
        size += grapheme.len();
    }
    size
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_middle_by_display_width() {
        assert_eq!(shortened("libsolver.a(kernel.o)", 21), "libsolver.a(kernel.o)");
        assert_eq!(shortened("libsolver.a(kernel.o)", 12), "libso…nel.o)");
        assert_eq!(shortened("k<1024, float, 4096>", 9), "k<…>");
        assert_eq!(shortened("計算計算計算計算.o", 10), "計算…算.o");
        assert_eq!(shortened("e\u{301}abcde\u{301}", 3), "e\u{301}…e\u{301}");
    }

    #[test]
    fn every_line_fits_and_every_number_stays_whole() {
        const LETTERS: [&str; 5] = ["a", "/", "<", "計", "e\u{301}"];
        const TITLES: [&[&str]; 3] = [
            &["FILE", "COMPRESSION", ">SIZE", ">REGISTERS", "KERNEL"],
            &[">IMAGES", "FILE", ">CODE", "TARGET", "KERNEL"],
            &["FILE", "TARGET", "FORMAT", ">STORED", ">COV"],
        ];
        let mut random = fastrand::Rng::with_seed(15);
        for round in 0..600 {
            let mut table = Table::new(TITLES[round % TITLES.len()]);
            let longest = [(); 5].map(|()| [4, 20, 120][random.usize(..3)]);
            let mut numbers = Vec::new();
            for _ in 0..3 {
                let cells: [String; 5] = std::array::from_fn(|column| {
                    if table.titles[column].starts_with('>') {
                        numbers.push(random.u32(1000..).to_string());
                        return numbers[numbers.len() - 1].clone();
                    }
                    let length = random.usize(..=longest[column]);
                    (0..length).map(|_| LETTERS[random.usize(..LETTERS.len())]).collect()
                });
                table.row(cells.each_ref().map(String::as_str));
            }

            let width = random.usize(24..220);
            let text = table.fitted(width, false);
            assert!(text.lines().all(|line| line.width() <= width), "{width}:\n{text}");
            assert!(numbers.iter().all(|number| text.contains(number)), "{width}:\n{text}");
            assert!(numbers.iter().all(|number| table.fitted(1, false).contains(number)));
        }
    }
}
