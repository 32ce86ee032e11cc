//! Hides the findings that are only effects of another finding, so that users see causes.

use std::collections::{HashMap, HashSet};

use super::finding::FindingCause;
use super::model::LinkId;
use super::{Code, Finding, Severity};

/// Splits `findings` into the ones to show and the ones to hide, each in their given order.
///
/// A finding is hidden only by a finding that is shown, so a chain of effects never loses its
/// cause. Findings that name each other as causes are all shown.
pub(super) fn hide(findings: Vec<Finding>, allowed: &[Code]) -> (Vec<Finding>, Vec<Finding>) {
    let mut is_hidden = vec![false; findings.len()];
    let mut undecided = Vec::from_iter(0..findings.len());
    let mut shown = Causes::default();
    loop {
        let mut possible = Causes::default();
        for &index in &undecided {
            possible.add(&findings[index], allowed);
        }

        // Each round decides one more step of every chain, and chains are a few codes long.
        let mut newly_shown = Vec::new();
        let mut remaining = Vec::new();
        for &index in &undecided {
            if shown.explains(&findings[index]) {
                is_hidden[index] = true;
            } else if possible.explains(&findings[index]) {
                remaining.push(index);
            } else {
                newly_shown.push(index);
            }
        }
        for index in newly_shown {
            shown.add(&findings[index], allowed);
        }
        if remaining.len() == undecided.len() {
            break;
        }
        undecided = remaining;
    }

    let mut to_show = Vec::new();
    let mut to_hide = Vec::new();
    for (finding, is_hidden) in findings.into_iter().zip(is_hidden) {
        if is_hidden { to_hide.push(finding) } else { to_show.push(finding) }
    }
    (to_show, to_hide)
}

/// The causes that some findings stand for, each with the codes of those findings and whether they
/// are errors.
#[derive(Default)]
struct Causes(HashMap<(Where, FindingCause), HashSet<(Code, bool)>>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Where {
    Anywhere,
    /// `None` stands for the checks that look at all inputs together.
    In(Option<LinkId>),
}

impl Causes {
    fn add(&mut self, finding: &Finding, allowed: &[Code]) {
        if finding.relations.explains_nothing {
            return;
        }
        let mut causes = Vec::new();
        // A user who allows a code accepts what its findings say about their symbols, but still
        // wants to see the other findings that the code would have hidden.
        if !allowed.contains(&finding.code) {
            causes.push(FindingCause::Code(finding.code));
        }
        for symbol in &finding.symbols {
            causes.push(FindingCause::CodeAbout(finding.code, symbol.clone()));
            causes.push(FindingCause::AnythingAbout(symbol.clone()));
        }
        for cause in causes {
            for place in [Where::Anywhere, Where::In(finding.relations.link)] {
                self.0
                    .entry((place, cause.clone()))
                    .or_default()
                    .insert((finding.code, finding.severity == Severity::Error));
            }
        }
    }

    fn explains(&self, finding: &Finding) -> bool {
        let places = match finding.relations.link {
            Some(link) => vec![Where::In(Some(link)), Where::In(None)],
            None => vec![Where::Anywhere],
        };
        for cause in &finding.relations.causes {
            for &place in &places {
                let Some(codes) = self.0.get(&(place, cause.clone())) else { continue };
                // If a warning hid an error, the exit status would change to 0.
                let is_warning = finding.severity == Severity::Warning;
                if codes
                    .iter()
                    .any(|&(code, is_error)| code != finding.code && (is_error || is_warning))
                {
                    return true;
                }
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: Code = Code::DuplicateFatBinary;
    const B: Code = Code::SharedHandle;
    const C: Code = Code::MissingKernel;

    fn finding(code: Code, causes: &[Code]) -> Finding {
        let causes = causes.iter().map(|&cause| FindingCause::Code(cause));
        causes.fold(Finding::error(code, ""), Finding::effect_of)
    }

    fn shown(findings: &[Finding], allowed: &[Code]) -> Vec<Code> {
        hide(findings.to_vec(), allowed).0.iter().map(|finding| finding.code).collect()
    }

    #[test]
    fn only_a_shown_finding_hides_another() {
        let chain = [finding(A, &[]), finding(B, &[A]), finding(C, &[B])];
        assert_eq!(shown(&chain, &[]), [A, C]);
        assert_eq!(shown(&chain, &[A]), [A, B]);
    }

    #[test]
    fn findings_that_blame_each_other_are_all_shown() {
        assert_eq!(shown(&[finding(A, &[B]), finding(B, &[A])], &[]), [A, B]);
        assert_eq!(shown(&[finding(A, &[B]).explaining_nothing(), finding(B, &[A])], &[]), [B]);
    }

    #[test]
    fn a_warning_hides_no_error() {
        let cause = finding(A, &[]).error_if(false);
        assert_eq!(shown(&[cause.clone(), finding(B, &[A])], &[]), [A, B]);
        assert_eq!(shown(&[cause, finding(B, &[A]).error_if(false)], &[]), [A]);
    }

    #[test]
    fn a_cause_in_another_link_hides_nothing() {
        let mut findings = [finding(A, &[]), finding(B, &[A])];
        findings[0].relations.link = Some(LinkId(0));
        findings[1].relations.link = Some(LinkId(1));
        assert_eq!(shown(&findings, &[]), [A, B]);
        findings[0].relations.link = None;
        assert_eq!(shown(&findings, &[]), [A]);
    }

    #[test]
    fn the_order_of_the_findings_does_not_matter() {
        let mut random = fastrand::Rng::with_seed(14);
        for _ in 0..500 {
            let codes = &Code::ALL[..5];
            let mut pick = || codes[random.usize(..codes.len())];
            let mut findings = Vec::from_iter((0..5).map(|_| finding(pick(), &[pick(), pick()])));
            let mut first = shown(&findings, &[]);
            random.shuffle(&mut findings);
            let mut second = shown(&findings, &[]);
            first.sort();
            second.sort();
            assert!(!first.is_empty() && first == second);
        }
    }
}
