//! What publications will send, and why.
