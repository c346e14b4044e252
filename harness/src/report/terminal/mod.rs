//! What a person sees in the terminal: plain lines of output, and the progress of a run.

mod events;
mod print;

pub use events::{Detail, Terminal, styled_outcome};
pub use print::{
    lost_output, print_error, print_problems, print_stderr, print_stdout, record_write_result,
};
