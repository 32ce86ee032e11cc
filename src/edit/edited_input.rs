//! One input with its edited members, and the code that puts the members together again.

use super::destination::{Destination, Outputs};
use super::edited::{Edited, archive_member};
use super::report::Resized;
use crate::error::Within;
use crate::format::archive::{self, ArchiveDialect};
use crate::format::bytes::Rope;
use crate::text::show_path;
use crate::{Input, Member, Result, parallel};

pub(super) struct EditedInput<'a> {
    input: &'a Input,
    /// `None` if the input is not an archive. Such an input has exactly one member.
    dialect: Option<ArchiveDialect>,
    pub members: Vec<EditedMember<'a>>,
}

pub(super) struct EditedMember<'a> {
    pub original: Member<'a>,
    /// None if the member stays as it is.
    pub result: Option<Edited<'a>>,
}

impl<'a> EditedInput<'a> {
    pub fn unchanged(input: &'a Input) -> Result<Self> {
        let (dialect, members) = input.layout()?;
        let members = members.into_iter().map(|original| EditedMember { original, result: None });
        Ok(Self { input, dialect, members: members.collect() })
    }

    /// Adds the files that this input becomes to `outputs`, and returns its old and new size.
    pub fn assemble(
        mut self,
        destination: &Destination,
        outputs: &mut Outputs<'a>,
        notes: &mut Vec<String>,
    ) -> Result<Resized> {
        let path = self.input.path();
        let before = self.original_size();
        let mut sizes = Resized { path: path.to_owned(), before, after: 0, is_in_wheel: false };

        let is_changed = self.members.iter().any(|member| member.result.is_some());
        if !is_changed && destination.is_in_place() {
            // The file is not rewritten, so it keeps its modification time and triggers no rebuild.
            return Ok(Resized { after: before, ..sizes });
        }

        let contents = match self.dialect {
            Some(ArchiveDialect::Thin) if *destination == Destination::ThroughThinArchives => {
                sizes.after += self.add_member_files(destination, outputs)?;
                write_archive(ArchiveDialect::Thin, self.members, Member::own_name)?
            }
            Some(ArchiveDialect::Thin) => {
                notes.push(format!(
                    "{} is a thin archive: the result is an ordinary one, and its members' files \
                     stay as they are",
                    show_path(path)
                ));
                write_archive(ArchiveDialect::Gnu, self.members, Member::base_name)?
            }
            Some(dialect) if is_changed => write_archive(dialect, self.members, Member::own_name)?,
            Some(_) => Rope::of(self.input.data()),
            None => match self.members.pop().and_then(|member| member.result) {
                Some(result) => result.data,
                None => Rope::of(self.input.data()),
            },
        };
        sizes.after += contents.len();
        outputs.add_result(path, destination, contents)?;
        Ok(sizes)
    }

    /// Returns the size of the input, which for a thin archive includes the files of its members.
    fn original_size(&self) -> u64 {
        let mut size = self.input.data().len();
        if self.dialect == Some(ArchiveDialect::Thin) {
            size += self.members.iter().map(|member| member.original.data.len()).sum::<usize>();
        }
        size as u64
    }

    /// Adds the changed members of a thin archive to `outputs`. Returns the new size of all
    /// members, changed or not.
    fn add_member_files(
        &self,
        destination: &Destination,
        outputs: &mut Outputs<'a>,
    ) -> Result<u64> {
        let mut size = 0;
        for member in &self.members {
            match &member.result {
                Some(result) => {
                    size += result.data.len();
                    outputs.add_result(member.original.source, destination, result.data.clone())?;
                }
                None => size += member.original.data.len() as u64,
            }
        }
        Ok(size)
    }
}

fn write_archive<'a>(
    dialect: ArchiveDialect,
    members: Vec<EditedMember<'a>>,
    name_of: fn(&Member<'a>) -> &'a [u8],
) -> Result<Rope<'a>> {
    // The new index also needs the symbols of the members that did not change.
    let unchanged = parallel::try_map(&members, |member| match member.result {
        Some(_) => Ok(None),
        None => Edited::unchanged(member.original.data).within(|| member.original).map(Some),
    })?;

    let mut new_members = Vec::with_capacity(members.len());
    for (EditedMember { original, result }, unchanged) in members.into_iter().zip(unchanged) {
        if let Some(contents) = result.or(unchanged) {
            new_members.push(archive_member(name_of(&original), original.stamp, contents));
        }
    }
    archive::write(dialect, new_members)
}
