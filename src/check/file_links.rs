//! The links that `verify` assumes, since it has no command that names them.

use super::Options;
use super::command::line::Line;
use super::command::log::Log;
use super::model::{Link, LinkCommand, LinkId, LinkInput};

pub(super) fn links_of<'p>(
    parts: &'p [LinkInput<'p>],
    has_all_parts: bool,
    line: &'p Line,
    log: &'p Log,
    options: &'p Options,
) -> Vec<Link<'p>> {
    let mut links = Vec::new();
    for (index, offered) in split_into_links(parts, options).into_iter().enumerate() {
        let mut command = LinkCommand::of_unknown_link(&offered, options);
        command.is_complete &= has_all_parts;
        let taken = offered.clone();
        links.push(Link::new(LinkId(index), offered, taken, command, line, log, options));
    }
    links
}

/// Groups the inputs into links. Each linked file is a link of its own. All objects share one link,
/// or with `separately` the objects of each file do.
fn split_into_links<'p>(
    parts: &'p [LinkInput<'p>],
    options: &Options,
) -> Vec<Vec<&'p LinkInput<'p>>> {
    let mut links: Vec<Vec<&LinkInput<'_>>> = vec![Vec::new()];
    for file in parts.chunk_by(|a, b| a.file == b.file) {
        let (linked, objects): (Vec<_>, Vec<_>) = file.iter().partition(|part| part.is_linked());
        links.extend(linked.into_iter().map(|part| vec![part]));
        if options.separately {
            links.push(objects);
        } else {
            links[0].extend(objects);
        }
    }
    links.retain(|link| !link.is_empty());
    links
}
