//! Plans and runs the device links of all groups.

use std::path::Path;
use std::time::Instant;

use super::link;
use super::report::{JobSummary, PieceSummary, Summary};
use super::session::Session;
use crate::Result;
use crate::device_link::{self, DeviceLinkOutput, Event, Fallback, ImageLink};
use crate::rdc::group::Group;
use crate::text::{show, show_path};

pub(super) struct LinkPlan<'f> {
    groups: &'f [Group<'f>],
    /// One link for each image, in the order of the groups and their images.
    links: Vec<ImageLink<'f>>,
}

/// The images of each group, in the order of its targets.
pub(super) type Images = Vec<Vec<Vec<u8>>>;

impl<'f> LinkPlan<'f> {
    /// Decides which commands will make each image. Nothing runs yet.
    pub fn new(session: &Session<'_>, groups: &'f [Group<'f>]) -> Result<Self> {
        let mut links = Vec::new();
        for group in groups {
            for image in &group.images {
                links.push(link::link(session, group, image)?);
            }
        }
        Ok(Self { groups, links })
    }

    /// Returns the summary of a run that has linked nothing.
    pub fn summary(&self) -> Summary {
        Summary { groups: self.groups.len(), images: self.links.len(), ..Summary::default() }
    }

    pub fn print(&self, session: &Session<'_>, destination: &Path) {
        let mut lines = Vec::new();
        let mut links = self.links.iter();
        for (index, group) in self.groups.iter().enumerate() {
            let summary = group.summary(index);
            let kind = summary.kind.name();
            let targets = summary.targets.join(", ");
            lines.push(format!("group {index}: {kind} for {targets}"));
            lines.push(format!("  members: {}", show(summary.members.join(", "))));
            for link in links.by_ref().take(group.images.len()) {
                let commands = link.commands(&session.executor);
                lines.extend(commands.iter().map(|command| format!("  {command}")));
            }
        }
        lines.push(format!("write {}", show_path(destination)));
        for line in lines {
            session.notify(Event::Plan(&line));
        }
    }

    /// Runs the device links, or takes their results from the cache.
    pub fn run(&self, session: &Session<'_>) -> Result<(Images, Summary)> {
        let start = Instant::now();
        let linked = device_link::link_all(&session.executor, &self.links, Fallback::OneGo);
        let mut linked = linked.map_err(|failure| failure.error)?.into_iter();
        let mut summary = Summary { link_seconds: start.elapsed().as_secs_f64(), ..self.summary() };

        let mut images = Images::new();
        for (index, group) in self.groups.iter().enumerate() {
            let mut of_group = Vec::new();
            for (device, image) in group.devices().zip(linked.by_ref()) {
                summary.add(index, &device.to_string(), &image);
                of_group.push(image.data);
            }
            images.push(of_group);
        }
        Ok((images, summary))
    }
}

impl Summary {
    fn add(&mut self, group: usize, target: &str, image: &DeviceLinkOutput) {
        let cached = image.is_cached();
        if cached {
            self.cache_hits += 1;
        } else {
            self.links += 1;
        }
        let seconds = image.seconds;
        let size = image.data.len();
        self.jobs.push(JobSummary { group, target: target.to_owned(), seconds, cached, size });
        self.pieces.extend(image.pieces.iter().map(|piece| PieceSummary {
            group,
            target: target.to_owned(),
            kernels: piece.kernels,
            seconds: piece.seconds,
            cached: piece.cached,
        }));
    }
}
