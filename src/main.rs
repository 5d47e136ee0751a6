fn main() -> std::process::ExitCode {
    tgsync::main()
}
