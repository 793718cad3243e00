/// Text that is not the value it should be.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct ParseError {
    text: String,
    expected: &'static str,
}

impl ParseError {
    /// Enough to recognise the input by, and little enough for one line of a log.
    const QUOTED_CHARS: usize = 100;

    pub(crate) fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.chars().take(Self::QUOTED_CHARS).collect(), expected }
    }
}
