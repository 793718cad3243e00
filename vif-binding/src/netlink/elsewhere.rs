//! Finding a link in a container without a handle on its namespace.
//!
//! The host gives a number to every namespace that a link moves to, and can ask about links by
//! that number. Of the other verbs, only `delete` works on a link that was found this way.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use netlink_packet_core::{DefaultNla, NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::RouteNetlinkMessage::{DelLinkProp, GetLink, GetNsId, NewLinkProp};
use netlink_packet_route::link::{LinkAttribute, LinkMessage, Prop};
use netlink_packet_route::nsid::{NsidAttribute, NsidMessage};
use rustix::io::Errno;

use super::socket::{each_attribute, number, unless};
use super::{Change, Link, Netlink};
use crate::Netns;
use crate::error::{Doing, Result};

const IFLA_ALT_IFNAME: u16 = 53;
const NSID_HEADER_BYTES: usize = 4;
const NETNSA_NSID: u16 = 1;

impl Netlink {
    /// Lists the links of each namespace until one is wanted.
    ///
    /// To describe a link whose peer or parent is here, the kernel gives this namespace a number
    /// for itself, and may then tag local events with it as if they came from elsewhere. Where a
    /// switch may be listening to them, use [`Self::link_elsewhere_by_altname`].
    pub(crate) fn link_elsewhere(
        &mut self,
        is_wanted: impl Fn(&Link) -> bool,
    ) -> Result<Option<Link>> {
        self.search(&is_wanted, &|netlink, query| netlink.dump(&GetLink(query.0)))
    }

    /// Asks each namespace for one link, by a name that renaming does not change.
    pub(crate) fn link_elsewhere_by_altname(&mut self, altname: &str) -> Result<Option<Link>> {
        let name = DefaultNla::new(IFLA_ALT_IFNAME, format!("{altname}\0").into());
        self.search(&|_| true, &|netlink, query| {
            netlink.request(&GetLink(query.with(LinkAttribute::Other(name.clone())).0), 0)
        })
    }

    /// Gives `link` a further name. It may have it already.
    pub(crate) fn add_altname(&mut self, link: &Link, altname: &str) -> Result<()> {
        let request = NewLinkProp(altname_message(link, altname));
        unless(&[Errno::EXIST], self.request(&request, NLM_F_CREATE | NLM_F_EXCL))
            .map(drop)
            .doing(format_args!("give {} the name {altname}", link.name))
    }

    /// Takes that name away. It may be gone already.
    pub(crate) fn remove_altname(&mut self, link: &Link, altname: &str) -> Result<()> {
        unless(&[Errno::NOENT], self.request(&DelLinkProp(altname_message(link, altname)), 0))
            .map(drop)
            .doing(format_args!("take the name {altname} from {}", link.name))
    }

    fn search(&mut self, is_wanted: &dyn Fn(&Link) -> bool, ask: &Ask) -> Result<Option<Link>> {
        for id in self.other_namespaces()? {
            let query = Change::query().with(LinkAttribute::IfNetnsId(id));
            // It has just died, is not one that we could have moved a link to, or lacks the link.
            let answers = unless(&[Errno::INVAL, Errno::ACCESS, Errno::NODEV], ask(self, query))
                .doing("look into another namespace")?;
            let mut links = answers.iter().flatten().filter_map(|payload| Link::parse(payload));
            if let Some(link) = links.find(is_wanted) {
                return Ok(Some(Link { namespace: Some(id), ..link }));
            }
        }
        Ok(None)
    }

    fn other_namespaces(&mut self) -> Result<Vec<i32>> {
        let (host, mut query) = (Netns::current()?, NsidMessage::default());
        let mut list = || {
            let all = self.dump(&GetNsId(query.clone()))?;
            query.attributes.push(NsidAttribute::Fd(host.as_fd().as_raw_fd().cast_unsigned()));
            let own = self.request(&GetNsId(query.clone()), 0)?;
            let own = own.iter().find_map(|payload| parse_nsid(payload));
            let all = all.iter().filter_map(|payload| parse_nsid(payload));
            io::Result::Ok(all.filter(|id| Some(*id) != own).collect())
        };
        list().doing("list the namespaces")
    }
}

type Ask<'a> = dyn Fn(&mut Netlink, Change) -> io::Result<Vec<Vec<u8>>> + 'a;

fn altname_message(link: &Link, altname: &str) -> LinkMessage {
    Change::new()
        .with(LinkAttribute::PropList(vec![Prop::AltIfName(altname.into())]))
        .of(link.index)
}

fn parse_nsid(payload: &[u8]) -> Option<i32> {
    let mut id = None;
    each_attribute(payload, NSID_HEADER_BYTES, |kind, value| {
        if kind == NETNSA_NSID {
            id = number(value).map(u32::cast_signed);
        }
    });
    id
}
