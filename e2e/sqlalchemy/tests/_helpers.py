"""The suite imports these two by name."""

import configparser


def get_project() -> str:
    return "default"


def get_db_url() -> str:
    settings = configparser.ConfigParser()
    settings.read("setup.cfg")
    return settings["db"]["default"]
