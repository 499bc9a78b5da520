use toji_schema::{Code, Error, Moment};

/// The transaction layer's errors, as a user meets them.
pub(crate) fn from_txn(error: toji_txn::Error) -> Error {
    use toji_txn::Error::*;
    match error {
        Aborted(reason) => aborted(&reason),
        Unknown(reason) => Error::new(Code::Unknown, reason),
        Unavailable(reason) | Stalled(reason) => Error::new(Code::Unavailable, reason),
        Refused(reason) => Error::precondition(reason),
        Damaged(reason) => Error::new(Code::DataLoss, reason),
        TooOld { horizon } => too_old(horizon),
        Unexpected { .. } => Error::new(Code::Internal, error.to_string()),
    }
}

pub(crate) fn aborted(reason: &str) -> Error {
    Error::new(Code::Aborted, format!("Transaction was aborted: {reason}"))
}

pub(crate) fn too_old(horizon: toji_encoding::Timestamp) -> Error {
    Error::precondition(format!(
        "The read timestamp has exceeded the maximum timestamp staleness: versions before {} are \
         no longer kept",
        Moment::from(horizon)
    ))
}

/// Whether the error says nothing about the request itself, so that the same one may yet succeed.
pub(crate) fn is_transient(error: &Error) -> bool {
    use Code::*;
    matches!(error.code, Aborted | Unavailable | Unknown | ResourceExhausted)
}

pub(crate) fn from_cluster(error: toji_cluster::Error) -> Error {
    match error {
        toji_cluster::Error::Node(error) => from_txn(error.into()),
        toji_cluster::Error::Failed(cause) => Error::new(Code::Unavailable, cause),
        refusal => Error::precondition(refusal.to_string()),
    }
}
