"""Stands in for adb and scrcpy. It answers from ~/phone.json, and notes calls in ~/adb.calls."""

import json
import os
import signal
import sys
import time

home, words = os.environ["HOME"], sys.argv[1:]
with open(f"{home}/phone.json") as file:
    phone = json.load(file)
with open(f"{home}/adb.calls", "a") as file:
    print(json.dumps(words), file=file)
if words == ["devices", "-l"]:
    print("* a remark\nList of devices attached")
    print(f"emulator-5554  device product:sdk model:Pixel device:gen transport_id:{phone['link']}")
    print("R58M  unauthorized usb:1-1 transport_id:90\nOTHER\tdevice transport_id:91\n")
elif "--no-audio" in words:
    sys.exit(phone.get("scrcpy_error") or signal.pause())
elif words[2:] == ["exec-out", "screencap", "-p"]:
    time.sleep(phone.get("capture_s", 0))
    if words[1] == phone.get("held"):  # Until the test writes to this pipe
        with open(f"{home}/hold") as file:
            file.read()
    with open(f"{home}/screen.png", "rb") as file:
        sys.stdout.buffer.write(file.read())
elif words[2:] == ["exec-out", "uiautomator", "dump", "/dev/tty"]:
    print(phone["dump"] + "UI hierchary dumped to: /dev/tty")
elif words[2:] == ["shell", "dumpsys", "window"]:
    print(f"  mCurrentFocus=null\n  mCurrentFocus={phone['window']}")
elif words[2:4] == ["shell", "input"]:
    print(phone.get("input_says", ""))
    sys.exit(phone.get("input_status"))
else:
    sys.exit("adb: unknown command")
