//! The summary that `relink` returns.

use serde::Serialize;

/// What a relink did.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// How many groups of objects were linked separately.
    pub groups: usize,
    /// The number of images: one for each group and target.
    pub images: usize,
    /// How many images were linked in this run.
    pub links: usize,
    /// How many images came from the cache.
    pub cache_hits: usize,
    /// The wall time of the whole relink.
    pub seconds: f64,
    /// Wall time while device links ran.
    pub link_seconds: f64,
    /// The result for each image.
    pub jobs: Vec<JobSummary>,
    /// The result for each piece of each image. A single link counts as one piece.
    pub pieces: Vec<PieceSummary>,
}

/// What it took to make one image.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct JobSummary {
    /// The position of the image's group in the list of [`groups`](super::groups), from 0.
    pub group: usize,
    /// The image's target.
    pub target: String,
    /// The wall time of the image's link, or the sum over all its pieces.
    pub seconds: f64,
    /// Whether none of the image's pieces had to be compiled.
    pub cached: bool,
    /// The image's size in bytes.
    pub size: usize,
}

/// What it took to make one piece of an image.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct PieceSummary {
    /// The position of the piece's group in the list of [`groups`](super::groups), from 0.
    pub group: usize,
    /// The target of the piece's image.
    pub target: String,
    /// The number of kernels in the piece.
    pub kernels: usize,
    /// The wall time of the piece's compilation.
    pub seconds: f64,
    /// Whether the piece came from the cache.
    pub cached: bool,
}
