import pytest


@pytest.fixture(autouse=True)
def own_profile(tmp_path, monkeypatch):
    """No test touches the stores, logins or settings of whoever runs it."""
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    for variable, known_folder, name in [("APPDATA", "APPDATA", "Roaming"), ("LOCALAPPDATA", "LOCAL_APPDATA", "Local")]:
        monkeypatch.setenv(variable, str(tmp_path / name))
        monkeypatch.setenv(f"WIN_PD_OVERRIDE_{known_folder}", str(tmp_path / name))  # platformdirs asks the system
