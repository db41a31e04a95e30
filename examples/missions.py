"""Missions in words that training never used, read by a pretrained sentence encoder. It needs the extra `llm`.

outrider train ppo --env examples/missions.py:Errands --env.text whole --net.encoder examples/missions.py:Reader
"""

import string

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from outrider import parts

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SIDE = 5
CORNERS = [(0, 0), (0, SIDE - 1), (SIDE - 1, 0), (SIDE - 1, SIDE - 1)]
MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
VERBS = ["fetch the", "bring me the", "go and get the", "find the"]
KINDS = [
    "dog cat horse cow sheep pig goat rabbit lion bear wolf fox deer monkey tiger donkey zebra camel otter puppy",
    "apple banana pear peach grape cherry lemon melon plum mango apricot strawberry papaya fig lime tangerine "
    "raspberry pineapple coconut blueberry",
    "car bus truck train bicycle boat plane van taxi tram ship scooter tractor ferry helicopter motorcycle lorry "
    "yacht jeep canoe",
    "shirt coat hat dress sock jacket scarf skirt glove sweater boot blouse jeans vest cardigan trousers hoodie "
    "shorts raincoat sandal",
]
WORDS_OF_SPLIT = {"train": slice(0, 12), "validation": slice(12, 15), "test": slice(15, 20)}


class Errands(gym.Env):
    """Each corner of a room keeps one kind of thing. The mission names a thing, and the first corner reached counts."""

    observation_space = spaces.Dict(
        place=spaces.Box(0, SIDE - 1, (2,)), mission=spaces.Text(40, charset=string.ascii_lowercase + " ")
    )
    action_space = spaces.Discrete(len(MOVES))

    def __init__(self, split="train"):
        self.things = [words.split()[WORDS_OF_SPLIT[split]] for words in KINDS]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.kind = self.np_random.integers(len(KINDS))
        self.mission = f"{self.np_random.choice(VERBS)} {self.np_random.choice(self.things[self.kind])}"
        self.place = np.full(2, SIDE // 2)
        self.steps = 0
        return self.show(), {}

    def step(self, action):
        self.place = np.clip(self.place + MOVES[action], 0, SIDE - 1)
        self.steps += 1
        is_right = tuple(self.place) == CORNERS[self.kind]
        return self.show(), float(is_right), tuple(self.place) in CORNERS, self.steps >= 20, {"success": is_right}

    def show(self):
        return {"place": np.float32(self.place), "mission": self.mission}


class Sentences(nn.Module):
    """The mean of a text's tokens, as the model was trained to give it."""

    def __init__(self, name):
        from transformers import AutoModel, AutoTokenizer

        super().__init__()
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModel.from_pretrained(name)
        self.known = {}  # a mission lasts a whole episode, and there are few

    def embed(self, text):
        tokens = self.tokenizer(text, return_tensors="pt").to(self.model.device)
        return self.model(**tokens).last_hidden_state[0].mean(0)

    def forward(self, texts):
        self.known |= {text: self.embed(text) for text in set(texts) - self.known.keys()}
        return torch.stack([self.known[text] for text in texts])


class Reader(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.sentences = parts.Frozen(Sentences, MODEL)
        self.meaning = nn.Linear(384, 16)

    def forward(self, obs):
        return torch.cat([self.meaning(self.sentences(obs["mission"])), obs["place"]], dim=1)
