"""What providers may reach beyond a repository: the `[web]`, `[desktop]` and `[android]` tables."""

from __future__ import annotations

import ipaddress
import re

from atenea.settings.decode import Table

_HOST_PATTERN = re.compile(r"(\*\.)?[\w-]+(\.[\w-]+)*\.?")


def _is_host_pattern(entry: str) -> bool:
    """No domain ends in a number: that is an address, or a mistake in one."""
    try:
        name = entry.encode("idna").decode()
    except UnicodeError:
        return False
    return bool(_HOST_PATTERN.fullmatch(name)) and not name.rstrip(".").split(".")[-1].isdecimal()


class Web(Table, frozen=True):
    domains: tuple[str, ...] = ()
    denied: tuple[str, ...] = (
        *("127.0.0.0/8", "::1/128", "169.254.0.0/16", "fe80::/10", "10.0.0.0/8", "172.16.0.0/12"),
        *("192.168.0.0/16", "fc00::/7", "0.0.0.0/8", "*.lan", "*.local", "*.internal", "localhost"),
        "100.64.0.0/10",  # Carriers' and VPNs' private range, which holds a metadata address too
    )

    def __post_init__(self) -> None:
        for key in ("domains", "denied"):
            for entry in getattr(self, key):
                if not _is_host_pattern(entry):
                    try:
                        ipaddress.ip_network(entry, strict=False)
                    except ValueError:
                        raise ValueError(f"{key}: {entry!r} is no host or CIDR block") from None


class Desktop(Table, frozen=True):
    applications: tuple[str, ...] = ()
    action_applications: tuple[str, ...] | None = None  # None: the same as `applications`.
    denied: tuple[str, ...] = (
        *("com.apple.keychainaccess", "com.1password.1password", "com.agilebits.onepassword7"),
        *("com.bitwarden.desktop", "com.lastpass.LastPass", "org.keepassxc.keepassxc"),
        *("in.sinew.Enpass-Desktop", "com.dashlane.dashlanephonefinal"),
        # By WM_CLASS, on Linux
        *("KeePassXC", "KeePassX", "KeePass", "KeePass2", "1Password", "Bitwarden", "Enpass"),
        *("Seahorse", "org.gnome.seahorse.Application", "org.gnome.World.Secrets", "secrets"),
        *("kwalletmanager", "kwalletmanager5", "QtPass", "Proton Pass", "NordPass", "KeeWeb"),
        *("keeperpasswordmanager", "Buttercup", "pwsafe", "gcr-prompter", "pinentry"),
        *("pinentry-gtk-2", "pinentry-qt", "ksshaskpass", "ssh-askpass"),
    )
    look_then_act: bool = False
    visual_feedback: bool = False

    def __post_init__(self) -> None:
        for key in ("applications", "action_applications"):
            names = getattr(self, key) or ()
            if "*" in names and len(names) > 1:
                raise ValueError(f'{key}: "*" means every application, so it stands alone')

    def check_attached(self) -> None:
        """The original's own file says `true`, and loads for as long as nothing would need it."""
        if self.visual_feedback:
            raise ValueError(
                "desktop.visual_feedback: the overlay exists only on macOS; write false, or leave "
                "the key out"
            )


class Android(Table, frozen=True):
    allowed_serials: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if any(serial == "*" or not serial.strip() for serial in self.allowed_serials):
            raise ValueError("allowed_serials: write each device's serial in full")
