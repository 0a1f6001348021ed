"""Stands in for `claude`, `codex` or `opencode`, and acts out the script in $SCRIPT.

A script lists what to do for each model, each `--name`, or "*": print an event, call one of its
tools, or misbehave. Each run adds a line to $SCRIPT.log when it starts and after each call.
"""

import json
import os
import signal
import subprocess
import sys
import time

words = sys.argv[1:]
if words == ["--version"]:
    sys.exit(print("stand-in 1.0"))


def option(*names):
    return next((words[words.index(name) + 1] for name in names if name in words), None)


def note(**entry):
    with open(os.environ["SCRIPT"] + ".log", "a") as log:
        log.write(json.dumps(entry) + "\n")


def say(event):
    print(json.dumps(event), flush=True)


def ask(method, params):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    print(json.dumps(request), file=tools.stdin, flush=True)
    return json.loads(tools.stdout.readline())["result"]


tools, offered, prompt = None, [], ""
if config := option("--mcp-config"):
    server = json.loads(config)["mcpServers"]["atenea"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    tools = subprocess.Popen([server["command"], *server["args"]], **pipes)
    ask("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}})
    offered = [tool["name"] for tool in ask("tools/list", {})["tools"]]
if "--print" in words:
    prompt = json.loads(input())["message"]["content"]
elif "app-server" not in words:
    prompt = sys.stdin.read()
note(words=words, prompt=prompt, tools=offered, pid=os.getpid(), cwd=os.getcwd())
with open(os.environ["SCRIPT"]) as file:
    scripts = json.load(file)
for step in scripts.get(option("--model", "-m")) or scripts.get(option("--name")) or scripts["*"]:
    match step:
        case ["call", name, arguments]:
            note(
                result=ask("tools/call", {"name": name, "arguments": arguments})["content"][0][
                    "text"
                ]
            )
        case ["stray"]:
            stray = subprocess.Popen(["sleep", "600"], start_new_session=True)
            note(stray=stray.pid)
        case ["listen"]:
            note(heard=json.loads(input()))
        case ["stderr", text]:
            print(text, file=sys.stderr, flush=True)
        case ["hang"]:
            signal.pause()
        case ["await", path]:
            while not os.path.exists(path):
                time.sleep(0.05)
        case ["exit", code]:
            sys.exit(code)
        case _:
            say(step)
