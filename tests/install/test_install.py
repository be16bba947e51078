"""What `cmake --install` gives works on its own, even after it has been moved."""

import os
import re
import shutil
import subprocess

import pytest
from cli.conftest import write_model
from conftest import ROOT
from server.kit import Server

REPLY = "7" * 200 + "\n"  # what the scripted model answers the example's question with


def run(*command, cwd, **env):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    if re.search(r"^PUNA_SANITIZE:STRING=.", (build / "CMakeCache.txt").read_text(), re.MULTILINE):
        pytest.skip("other programs cannot link a library with sanitizers")
    folder = tmp_path_factory.mktemp("install")
    # Naming the component keeps the manifest of a real installation from being overwritten.
    run("cmake", "--install", build, "--component", "Unspecified", "--prefix", folder / "first", cwd=folder)
    moved = (folder / "first").rename(folder / "moved")
    write_model(moved / "model.gguf")
    return moved


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libpuna.so")).parent


@pytest.fixture
def project(tmp_path):
    shutil.copy(ROOT / "examples/chat.c", tmp_path)
    return tmp_path


def test_the_program_runs(prefix):
    assert run("bin/puna", "run", "-m", "model.gguf", "-p", "Hi!", "--temp", 0, cwd=prefix) == "Hello world\n"


def test_llama_cpps_names_lead_to_it(prefix):
    links = prefix / "libexec/puna"
    assert {path.resolve() for path in links.iterdir()} == {prefix / "bin/puna"}
    flags = ["-m", "model.gguf", "-p", "Hi!", "--temp", 0]
    assert run("llama-cli", *flags, cwd=prefix, PATH=str(links)) == "Hello world\n"
    with Server([links / "llama-server", "-m", prefix / "model.gguf", "-c", 512, "--temp", 0]) as server:
        assert server.call("/completion", {"prompt": "!"})["content"] == "Hello world"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_the_service_unit(prefix, tmp_path):
    """systemd checks it, and its command then runs with nothing but the settings of an environment file."""
    text = (prefix / "share/puna/puna.service").read_text().replace("ExecStart=", f"ExecStart={prefix}/bin/")
    (tmp_path / "puna.service").write_text(text)
    done = subprocess.run(["systemd-analyze", "verify", "--man=no", tmp_path / "puna.service"], capture_output=True)
    assert done.returncode == 0 and b"puna.service" not in done.stderr, done.stderr
    settings = {"LLAMA_ARG_MODEL": str(prefix / "model.gguf"), "LLAMA_ARG_CTX_SIZE": "512"}
    with Server(re.search("^ExecStart=(.*)", text, re.MULTILINE)[1].split(), env=settings) as server:
        assert server.call("/health") == {"status": "ok"}


def test_the_program_starts_without_the_network_libraries(prefix):
    assert not re.search("libcurl|libcrypto", run("ldd", "bin/puna", cwd=prefix))


def test_the_manual_and_completions_are_there(prefix):
    assert ".TH PUNA 1" in (prefix / "share/man/man1/puna.1").read_text()
    for path in ["bash-completion/completions/puna", "zsh/site-functions/_puna", "fish/vendor_completions.d/puna.fish"]:
        assert "offline" in (prefix / "share" / path).read_text()


def test_modules_are_installed_and_found(prefix, libraries, build):
    modules = [path.name for path in libraries.glob("libpuna-*.so")]
    built = re.findall(r"^PUNA_(CUDA|VULKAN|OPENCL):BOOL=ON", (build / "CMakeCache.txt").read_text(), re.M)
    assert {f"libpuna-{api.lower()}.so" for api in built} <= set(modules)
    modules = [name for name in modules if name != "libpuna-mpi.so"]
    run("bin/puna", "devices", cwd=prefix, LD_DEBUG="files", LD_DEBUG_OUTPUT=str(prefix / "loaded"))
    loaded = "".join(path.read_text() for path in prefix.glob("loaded.*"))
    assert all(re.search(f"{re.escape(str(prefix))}/\\S*{name}", loaded) for name in modules)


def test_nothing_points_at_the_checkout(prefix, libraries):
    descriptions = [*libraries.glob("cmake/puna/*"), libraries / "pkgconfig/puna.pc"]
    text = "".join(path.read_text() for path in descriptions)
    text += run("readelf", "--dynamic", "bin/puna", *libraries.glob("*.so"), cwd=prefix)
    assert f"{ROOT}/" not in text and str(prefix.parent / "first") not in text


def test_the_libraries_export_only_their_own_names(prefix, libraries):
    def symbols(*arguments):
        lines = run("nm", "--defined-only", "--format=posix", *arguments, cwd=libraries).splitlines()
        return {line.split()[0] for line in lines if not line.endswith(":")}

    declared = re.findall(r"^PUNA_API [^(]*\b(\w+)\(", (prefix / "include/puna.h").read_text(), re.MULTILINE)
    assert symbols("--dynamic", "libpuna.so") == set(declared)
    assert {name for name in symbols("--extern-only", "libpuna.a") if not name.startswith("puna_")} == set()


def test_the_library_has_no_way_to_print_or_exit(libraries):
    used = set(re.findall(r" U (?:__)?(\w+?)(?:_chk)?@", run("nm", "--dynamic", "libpuna.so", cwd=libraries)))
    assert "malloc" in used and not used & {"abort", "exit", "_exit", "printf", "puts", "perror"}


def test_the_header_serves_c_and_cpp(prefix):
    for compiler, standard, language in [("cc", "c99", "c"), ("c++", "c++11", "c++")]:
        strict = (f"-std={standard}", "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only")
        assert run(compiler, *strict, "-x", language, "include/puna.h", cwd=prefix) == ""


@pytest.mark.parametrize("static", [False, True])
def test_pkg_config(prefix, libraries, project, static):
    query = ["pkg-config", "--cflags", "--libs", *["--static"] * static, "puna"]
    flags = run(*query, cwd=project, PKG_CONFIG_PATH=str(libraries / "pkgconfig")).split()
    flags = ["-l:libpuna.a" if static and flag == "-lpuna" else flag for flag in flags]
    run("cc", "chat.c", "-o", "chat", *flags, cwd=project)
    search_path = "" if static else str(libraries)
    assert run("./chat", prefix / "model.gguf", cwd=project, LD_LIBRARY_PATH=search_path) == REPLY


def test_cmake_package(prefix, project):
    (project / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.22)
        project(chat C)
        find_package(puna 0.1 REQUIRED)
        add_executable(shared chat.c)
        target_link_libraries(shared puna::puna)
        find_package(puna REQUIRED COMPONENTS static)
        add_executable(static chat.c)
        target_link_libraries(static puna::static)
    """)
    run("cmake", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", ".", cwd=project)
    run("cmake", "--build", ".", cwd=project)
    for name in ("shared", "static"):
        assert run(f"./{name}", prefix / "model.gguf", cwd=project) == REPLY
        assert ("libpuna" in run("ldd", name, cwd=project)) == (name == "shared")
