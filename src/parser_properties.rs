//! Properties of every parser that the project wrote.
